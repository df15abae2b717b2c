"""Reuses the memory of results that nothing holds any more. New memory costs a fault per page."""

import collections
import math
import sys
from collections.abc import Sequence
from typing import Any

import torch

# The allocator itself reuses smaller tensors, and on a GPU all. Larger ones are given back at once.
RECYCLED_BYTES = range(64 << 10, 64 << 20)


class _Memory:
    def __init__(self, tensor: Any) -> None:
        self.storage = tensor.untyped_storage()
        self._place = self.storage.data_ptr(), self.storage.nbytes()

    def is_free(self) -> bool:
        """No tensor uses it, no other code has the storage, and nothing has moved or shared it."""
        return (
            torch._C._storage_Use_Count(self.storage._cdata) == 1
            and sys.getrefcount(self.storage) == 2
            and (self.storage.data_ptr(), self.storage.nbytes()) == self._place
            and not self.storage.is_shared()
            and self.storage.resizable()
        )


class Recycler:
    """Makes empty tensors of the same shapes and types again and again."""

    def __init__(self, types: Sequence[tuple[list[int], Any]], device: Any) -> None:
        self._types, self._device = types, device
        # Two for each, since a loop often holds one result while it computes the next.
        self._kept: list[collections.deque[_Memory] | None] = [
            collections.deque(maxlen=2)
            if device.type == "cpu" and math.prod(shape) * kind.itemsize in RECYCLED_BYTES
            else None
            for shape, kind in types
        ]

    def tensors(self) -> list[Any]:
        return [
            torch.empty(shape, dtype=kind, device=self._device)
            if kept is None
            else _reused(kept, shape, kind)
            for kept, (shape, kind) in zip(self._kept, self._types, strict=True)
        ]

    def release(self) -> None:
        for kept in filter(None, self._kept):
            kept.clear()


def _reused(kept: collections.deque[_Memory], shape: list[int], kind: Any) -> Any:
    for memory in list(kept):
        # Another thread that gets here too sees this tensor, or is seen.
        if memory.is_free():
            tensor = torch.empty(0, dtype=kind, device="cpu").set_(memory.storage, 0, shape)
            if torch._C._storage_Use_Count(memory.storage._cdata) == 2:
                return tensor
    tensor = torch.empty(shape, dtype=kind, device="cpu")
    kept.append(_Memory(tensor))
    return tensor
