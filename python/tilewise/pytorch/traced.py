"""The tensors that a module's code sees while it is traced. They have no entries."""

from dataclasses import dataclass
from typing import Any, NoReturn, Self

import torch

from tilewise.pytorch.tape import Ref, Untraceable


@dataclass(eq=False)
class Slot:
    """A tensor that operations may write to. `ref` is its latest version."""

    ref: Ref
    # It has the strides that PyTorch would give the tensor, which decide what is a view.
    meta: Any
    # For a view: the viewed tensor, the version of it that `ref` shows, and the call.
    parent: "Slot | None" = None
    parent_ref: Ref | None = None
    op: Any = None
    args: tuple[Any, ...] = ()

    @property
    def base(self) -> "Slot":
        return self.parent.base if self.parent else self


class Traced(torch.Tensor):  # type: ignore[misc]
    """PyTorch's C++ sees it as row-major and without a gradient. Python sees the true answers."""

    slot: Slot
    # Libraries such as opt_einsum choose their back end by it.
    __module__ = "torch"
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, slot: Slot, shape: list[Any], device: Any) -> Self:
        strides = [1] * len(shape)
        for axis in range(len(shape) - 1, 0, -1):
            strides[axis - 1] = strides[axis] * shape[axis]
        self: Self = torch.Tensor._make_wrapper_subclass(
            cls, shape, strides, dtype=slot.meta.dtype, device=device
        )
        self.slot = slot
        return self

    @classmethod
    def __torch_dispatch__(cls, *_call: Any, **_named: Any) -> NoReturn:
        raise RuntimeError(
            "this tensor has no entries: the module kept it, or used it on another thread, while "
            "Tilewise traced its code. Return it from the module instead."
        )

    def __repr__(self) -> str:
        raise Untraceable("it prints a tensor")

    @property
    def requires_grad(self) -> bool:
        return self.slot.ref.requires_grad or (
            self.slot.op is not torch.ops.aten.detach.default
            and self.slot.parent_ref is not None
            and self.slot.parent_ref.requires_grad
        )

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        self.requires_grad_(wanted)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        if requires_grad != self.requires_grad:
            raise Untraceable("it changes requires_grad")
        return self

    def is_contiguous(self, memory_format: Any = torch.contiguous_format) -> bool:
        with torch._C.DisableTorchFunction():
            return bool(self.slot.meta.is_contiguous(memory_format=memory_format))

    def contiguous(self, memory_format: Any = torch.contiguous_format) -> Any:
        return (
            self if self.is_contiguous(memory_format) else self.clone(memory_format=memory_format)
        )

    def detach_(self) -> Self:
        self.slot = self.detach().slot
        return self
