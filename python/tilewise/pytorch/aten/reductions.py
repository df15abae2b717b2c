"""Sums, extrema, moments, norms, scans and sorting."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tilewise import ops
from tilewise.ops import Value
from tilewise.pytorch.aten.elementwise import is_float
from tilewise.pytorch.aten.indexing import take
from tilewise.pytorch.aten.shapes import axis_of
from tilewise.pytorch.registry import IN_PYTORCH, aten, decomposition, primitive, rule

type Axes = int | Sequence[int] | None


def axes_of(axes: Axes, rank: int) -> list[int]:
    """None and an empty list stand for all."""
    listed = [axes] if isinstance(axes, int) else axes or range(rank)
    return sorted({axis % rank for axis in listed}) if rank else []


def _reduced(reduce: Callable[..., Any], x: Value, axes: Axes, keepdim: bool) -> Any:
    axes = axes_of(axes, x.rank)
    y = reduce(x, axes) if axes else x
    return y if keepdim else ops.reshape(y, [n for i, n in enumerate(y.sizes) if i not in axes])


def _register_reduction(reduce: Callable[..., Any], *overloads: Any, **settings: Any) -> None:
    @rule(*overloads, **settings)
    def lower(x: Value, axes: Axes = None, keepdim: bool = False, dtype: Any = None) -> Any:
        return _reduced(reduce, x, axes, keepdim)


def _extremum(reduce: Callable[..., Any]) -> Callable[[Value, list[int]], Any]:
    """The engine's skips NaN, and PyTorch's passes it on."""

    def with_nan(x: Value, axes: list[int]) -> Any:
        y = reduce(x, axes)
        if not is_float(x):
            return y
        return y + ops.stop_gradient(ops.reduce_sum(ops.where(x != x, x, 0), axes))

    return with_nan


def _first_of(reduce: Callable[..., Any]) -> Callable[[Value, list[int]], Any]:
    def position(x: Value, axes: list[int]) -> Any:
        wins = (x == _extremum(reduce)(x, axes)) | (x != x)
        return ops.argmax(ops.convert(wins, "float32"), axes)

    return position


def _product(x: Value, axes: list[int]) -> Any:
    for axis in axes:
        x = ops.reduce_product(x, axis)
    return x


_register_reduction(ops.reduce_sum, aten.sum.dim_IntList, promotes="same", is_linear=True)
_register_reduction(ops.reduce_mean, aten.mean.default, aten.mean.dim, promotes="same")
_register_reduction(_product, aten.prod.default, aten.prod.dim_int, promotes="same")
_register_reduction(_extremum(ops.reduce_max), aten.amax, aten.max.default)
_register_reduction(_extremum(ops.reduce_min), aten.amin, aten.min.default)
_register_reduction(_first_of(ops.reduce_max), aten.argmax, accepts=lambda x, *_: x.dim() > 0)
_register_reduction(_first_of(ops.reduce_min), aten.argmin, accepts=lambda x, *_: x.dim() > 0)
decomposition(aten.sum.default)(lambda x, dtype=None: x.sum([], dtype=dtype))


@decomposition(aten.any)
def _any(x: Tensor, axes: Axes = None, keepdim: bool = False) -> Tensor:
    if axes == [] or x.numel() == 0:
        return x != 0 if axes == [] else x.sum(axes, keepdim) != 0
    return (x != 0).float().sum(axes, keepdim) > 0


@decomposition(aten.all)
def _all(x: Tensor, axes: Axes = None, keepdim: bool = False) -> Tensor:
    return ~_any(x == 0, axes, keepdim)


def _register_with_indices(op: Any, position: Callable[..., Tensor]) -> None:
    @decomposition(op)
    def both(x: Tensor, axis: int, keepdim: bool = False) -> Any:
        if x.dim() == 0:
            return x, x.new_zeros((), dtype=torch.int64)
        indices = position(x, axis, keepdim=True)
        pair = take(x, indices, axis % x.dim()), indices
        return pair if keepdim else [one.squeeze(axis) for one in pair]


_register_with_indices(aten.max.dim, torch.argmax)
_register_with_indices(aten.min.dim, torch.argmin)


def root(x: Tensor, degree: float = 2) -> Tensor:
    """With a gradient of 0 at 0, as PyTorch's norms and deviations have."""
    is_zero = x == 0
    return x.masked_fill(is_zero, 1).pow(1 / degree).masked_fill(is_zero, 0)


@decomposition(aten.var_mean.correction)
def _var_mean(
    x: Tensor, axes: Axes = None, *, correction: Any = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    count = math.prod(x.shape[axis] for axis in axes_of(axes, x.dim()))
    correction = 1 if correction is None else correction
    deviations = x - x.mean(axes, True)
    squares = (deviations.abs() if x.is_complex() else deviations).square().sum(axes, keepdim)
    divisor = count - (int(correction) if correction % 1 == 0 else correction)
    return squares / max(divisor, 0), x.mean(axes, keepdim)


@decomposition(aten.std_mean.correction)
def _std_mean(*args: Any, **options: Any) -> tuple[Tensor, Tensor]:
    variance, mean = _var_mean(*args, **options)
    return root(variance), mean


decomposition(aten.var.correction)(lambda *args, **options: _var_mean(*args, **options)[0])
decomposition(aten.std.correction)(lambda *args, **options: _std_mean(*args, **options)[0])


@decomposition(aten.linalg_vector_norm.default)
def _vector_norm(
    x: Tensor, order: float = 2, axes: Axes = None, keepdim: bool = False, *, dtype: Any = None
) -> Any:
    x = x.to(dtype or x.dtype)
    if (order <= 0 and order != -math.inf) or x.numel() == 0:
        return IN_PYTORCH
    if math.isinf(order):
        return (torch.amax if order > 0 else torch.amin)(x.abs(), axes or [], keepdim)
    x = x if order == 2 and not x.is_complex() else x.abs()
    total = (root(x, 1 / order) if order < 1 else x.pow(order)).sum(axes, keepdim)
    return total if order == 1 else root(total, order)


@decomposition(aten.norm.Scalar, aten.norm.ScalarOpt_dim)
def _norm(x: Tensor, order: Any = 2, axes: Axes = None, keepdim: bool = False) -> Any:
    return _vector_norm(x, 2 if order is None else order, axes, keepdim)


@decomposition(aten.logsumexp.default)
def _logsumexp(x: Tensor, axes: Axes, keepdim: bool = False) -> Any:
    if not x.is_floating_point() or x.numel() == 0:
        return IN_PYTORCH
    top = x.detach().amax(axes, True)
    top = top.masked_fill(top.isinf(), 0)
    y = (x - top).exp().sum(axes, True).log() + top
    return y if keepdim else y.squeeze(axes_of(axes, x.dim()))


def _register_along_axis(op: Any, builder: Callable[..., Any]) -> None:
    @rule(op, promotes="same")
    def lower(x: Value, axis: int, *_half_to_float: Any, dtype: Any = None) -> Any:
        lines = x if x.rank else ops.reshape(x, [1])
        return ops.reshape(builder(lines, axis_of(axis, x.rank)), x.sizes)


_register_along_axis(aten.cumsum.default, ops.cumsum)
_register_along_axis(aten.cumprod.default, ops.cumprod)
_register_along_axis(aten._softmax.default, lambda x, axis: ops.softmax(x, [axis]))
_register_along_axis(aten._log_softmax.default, lambda x, axis: ops.log_softmax(x, [axis]))


@decomposition(aten._safe_softmax.default)
def _safe_softmax(x: Tensor, axis: int, dtype: Any = None) -> Tensor:
    is_masked = (x == -math.inf).all(axis, True)
    return x.masked_fill(is_masked, 0).softmax(axis, dtype).masked_fill(is_masked, 0)


@rule(aten.cummax.default, accepts=lambda x, _axis: x.dim() > 0)
def _cummax(x: Value, axis: int) -> Any:
    return ops.cummax(x, axis % x.rank), ops.cummax_indices(x, axis % x.rank)


@decomposition(aten.cummin.default)
def _cummin(x: Tensor, axis: int) -> Any:
    mirror = torch.neg if x.is_floating_point() else torch.bitwise_not
    values, indices = mirror(x).cummax(axis)
    return mirror(values), indices


@primitive
def ascending_order(x: Tensor) -> Tensor:
    """Stable, along the last axis."""
    return x.argsort(dim=-1, stable=True)


@rule(ascending_order)
def _ascending_order(x: Value) -> Any:
    if x.dtype != "int64":
        return ops.argsort(x)
    # The engine sorts doubles, so it takes the low half of the bits first, and then the high.
    first = ops.argsort(x & 0xFFFFFFFF)
    return ops.gather(first, ops.argsort(ops.gather(x >> 32, first, x.rank - 1)), x.rank - 1)


@decomposition(aten.sort.default, aten.sort.stable)
def _sort(x: Tensor, dim: int = -1, descending: bool = False, stable: Any = None) -> Any:
    if x.dim() == 0 or x.numel() == 0:
        return x, x.new_zeros(x.shape, dtype=torch.int64)
    lines = x.detach().movedim(dim, -1)
    if descending:
        order = (lines.shape[-1] - 1) - ascending_order(lines.flip(-1)).flip(-1)
    else:
        order = ascending_order(lines)
    order = order.movedim(-1, dim)
    return take(x, order, dim % x.dim()), order


@decomposition(aten.topk.default)
def _topk(x: Tensor, count: Any, axis: int = -1, largest: bool = True, _sorted: bool = True) -> Any:
    if x.dim() == 0 or x.numel() == 0:
        return _sort(x)
    indices = _sort(x, axis, largest)[1].narrow(axis, 0, count)
    return take(x, indices, axis % x.dim()), indices


@decomposition(aten.kthvalue.default)
def _kthvalue(x: Tensor, place: Any, axis: int = -1, keepdim: bool = False) -> Any:
    if x.dim() == 0:
        return _sort(x)
    pair = [one.narrow(axis, place - 1, 1) for one in _sort(x, axis)]
    return pair if keepdim else [one.squeeze(axis) for one in pair]
