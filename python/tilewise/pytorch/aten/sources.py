"""Tensors that are made from numbers, and copies."""

from typing import Any

import torch
from torch import Tensor

from tilewise import ops
from tilewise.ops import Value
from tilewise.pytorch.registry import Complex, aten, decomposition, rule


@rule(aten.full.default)
def _full(size: list[Any], number: Any, *, context: Any, **_options: Any) -> Any:
    if context.dtype == "bool":
        number = bool(number)
    elif not context.dtype.startswith("float") and isinstance(number, float):
        number = int(number)
    return ops.full(context.graph, number, size, context.dtype)


@rule(aten.full.default, is_complex=True)
def _complex_full(size: list[Any], number: Any, *, context: Any, **_options: Any) -> Complex:
    parts = (complex(number).real, complex(number).imag)
    return Complex(*(ops.full(context.graph, part, size, context.dtype) for part in parts))


def _register_filled(number: int, plain: Any, like: Any, new: Any) -> None:
    @decomposition(plain)
    def _plain(size: list[Any], *, dtype: Any = None, **_options: Any) -> Tensor:
        return torch.full(size, number, dtype=dtype or torch.get_default_dtype())

    decomposition(like)(lambda x, **options: _full_like(x, number, **options))
    decomposition(new)(lambda x, size, **options: _new_full(x, size, number, **options))


@decomposition(aten.full_like.default, aten.fill.Scalar, aten.fill_.Scalar)
def _full_like(x: Tensor, number: Any, **options: Any) -> Tensor:
    return _new_full(x, x.shape, number, **options)


@decomposition(aten.new_full.default)
def _new_full(x: Tensor, size: Any, number: Any, *, dtype: Any = None, **_options: Any) -> Tensor:
    return torch.full(size, number, dtype=dtype or x.dtype)


_register_filled(0, aten.zeros.default, aten.zeros_like.default, aten.new_zeros.default)
_register_filled(1, aten.ones.default, aten.ones_like.default, aten.new_ones.default)
_register_filled(0, aten.empty.memory_format, aten.empty_like.default, aten.new_empty.default)
decomposition(aten.zero_.default)(lambda x: _full_like(x, 0))
decomposition(aten.fill.Tensor, aten.fill_.Tensor, aten.copy.default)(
    lambda x, entries, *_blocking: entries.to(x.dtype).expand(x.shape)
)


@decomposition(aten.scalar_tensor.default)
def _scalar_tensor(number: Any, *, dtype: Any = None, **_options: Any) -> Tensor:
    return torch.full((), number, dtype=dtype or torch.get_default_dtype())


@rule(aten.arange.default, aten.arange.start, aten.arange.start_step)
def _arange(*numbers: Any, context: Any, **_options: Any) -> Any:
    start, end, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    if any(isinstance(one, float) for one in numbers):
        start, end, step = (float(one) for one in (start, end, step))
        return ops.iota(context.graph, len(context.node.results[0].meta), "float64") * step + start
    return ops.iota(context.graph, -((start - end) // step)) * step + start


@rule(aten.clone.default, aten.alias.default, is_linear=True)
def _same(x: Value, **_options: Any) -> Value:
    return x


@rule(aten._to_copy.default, is_complex=True)
@rule(aten._to_copy.default)
def _to_copy(x: Value, **_options: Any) -> Value:
    return x
