"""A lazy array as a tensor."""

from typing import Any, Self

import numpy as np
import torch

from tilewise.lazy_array import LazyArray
from tilewise.pytorch.tape import mapped


class FileTensor(torch.Tensor):  # type: ignore[misc]
    """The engine reads it by box. The first operation that PyTorch runs on it reads all of it."""

    array: LazyArray
    entries: Any
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, array: LazyArray) -> Self:
        self: Self = torch.Tensor._make_wrapper_subclass(
            cls, array.shape, dtype=torch.float32, device="cpu"
        )
        self.array, self.entries = array, None
        return self

    def read(self) -> Any:
        if self.entries is None:
            self.entries = torch.from_numpy(np.asarray(self.array))
        return self.entries

    def numpy(self, *, force: bool = False) -> Any:
        return self.read().numpy()

    def tolist(self) -> Any:
        return self.read().tolist()

    @classmethod
    def __torch_dispatch__(cls, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = mapped(lambda x: x.read() if isinstance(x, cls) else x, (args, kwargs or {}))
        return op(*args, **kwargs)
