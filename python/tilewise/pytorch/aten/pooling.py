"""Maximum and average pooling, with fixed and adaptive windows."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tilewise import ops
from tilewise.ops import Value
from tilewise.pytorch.aten.indexing import take
from tilewise.pytorch.aten.products import has_floats, per_axis
from tilewise.pytorch.aten.shapes import along, replaced
from tilewise.pytorch.registry import IN_PYTORCH, aten, decomposition, primitive, rule


@primitive
def pool(x: Tensor, mode: str, size: list[int], stride: list[int], padding: list[int]) -> Tensor:
    """Of a batch. The mode is "max", "average", or "inside", which does not count the padding."""
    if mode == "max":
        return getattr(aten, f"max_pool{len(size)}d")(x, size, stride, padding)
    if x.is_meta:
        return pool.__wrapped__(x, "max", size, stride, padding)  # type: ignore[attr-defined]
    return getattr(aten, f"avg_pool{len(size)}d")(x, size, stride, padding, False, mode != "inside")


@rule(pool, accepts=has_floats)
def _pool(x: Value, mode: str, size: list[Any], stride: list[Any], padding: list[int]) -> Any:
    if mode == "max":
        return ops.max_pool(x, size, stride, padding)
    return ops.average_pool(x, size, stride, padding, mode != "inside")


def _pool_any(x: Tensor, mode: str, size: Any, stride: Any, padding: Any) -> Tensor:
    if x.dim() == len(size) + 2:
        return pool(x, mode, size, stride, padding)
    return pool(x.unsqueeze(0), mode, size, stride, padding).squeeze(0)


def _window_count(n: Any, span: int, step: int, pad: int, ceil_mode: bool) -> Any:
    count = (n + 2 * pad - span + (step - 1) * ceil_mode) // step + 1
    # The last window must begin before the trailing padding.
    return count - 1 if ceil_mode and (count - 1) * step >= n + pad else count


def _overhang(x: Tensor, size: Any, stride: Any, padding: Any, ceil_mode: bool) -> list[Any]:
    """How far the last window along each axis reaches past the padding."""
    if not ceil_mode:
        return [0] * len(size)
    return [
        max((_window_count(n, span, step, pad, True) - 1) * step + span - n - 2 * pad, 0)
        for n, span, step, pad in zip(x.shape[-len(size) :], size, stride, padding, strict=True)
    ]


def _padded(x: Tensor, before: Any, after: Any, value: float) -> Tensor:
    margins = [n for pair in zip(before[::-1], after[::-1], strict=True) for n in pair]
    return aten.constant_pad_nd(x, margins, value)


def _maxima(x: Tensor, windows: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Also gives their flat indices. For each of the last axes, a window is a row of positions."""
    space = x.shape[x.dim() - len(windows) :]
    indices = torch.arange(math.prod(space)).reshape(space).expand(x.shape)
    for axis, rows in reversed(list(enumerate(windows, x.dim() - len(windows)))):
        shape = replaced(x.shape, axis, *rows.shape)
        flat = rows.reshape(along(axis, x.dim(), rows.numel()))
        x, indices = (take(one, flat, axis).reshape(shape) for one in (x, indices))
        best = x.argmax(axis + 1, True)
        x, indices = (take(one, best, axis + 1).squeeze(axis + 1) for one in (x, indices))
    return x, indices


def _settings(count: int, size: Any, stride: Any, *others: Any) -> list[list[Any]]:
    return [per_axis(one, count) for one in (size, stride or size, *others)]


def _max_pool_with_indices(
    count: int,
    x: Tensor,
    size: Any,
    stride: Any = (),
    padding: Any = (0,),
    dilation: Any = (1,),
    ceil_mode: bool = False,
) -> tuple[Tensor, Tensor]:
    windows = []
    for n, taps, step, pad, gap in zip(
        x.shape[-count:], *_settings(count, size, stride, padding, dilation), strict=True
    ):
        rows = _window_count(n, gap * (taps - 1) + 1, step, pad, ceil_mode)
        positions = (torch.arange(rows) * step - pad).unsqueeze(1) + torch.arange(taps) * gap
        # A tap outside repeats the nearest one inside.
        first = positions.masked_fill(positions < 0, n - 1).amin(1, True)
        last = positions.masked_fill(positions >= n, 0).amax(1, True)
        windows.append(positions.clamp(first, last))
    return _maxima(x, windows)


def _max_pool(
    count: int,
    x: Tensor,
    size: Any,
    stride: Any = (),
    padding: Any = (0,),
    dilation: Any = (1,),
    ceil_mode: bool = False,
) -> Tensor:
    if any(gap != 1 for gap in dilation) or not x.is_floating_point():
        return _max_pool_with_indices(count, x, size, stride, padding, dilation, ceil_mode)[0]
    size, stride, padding = _settings(count, size, stride, padding)
    overhang = _overhang(x, size, stride, padding, ceil_mode)
    return _pool_any(_padded(x, [0] * count, overhang, -math.inf), "max", size, stride, padding)


def _average_pool(
    count: int,
    x: Tensor,
    size: Any,
    stride: Any = (),
    padding: Any = (0,),
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Tensor:
    if not x.is_floating_point():
        return IN_PYTORCH
    size, stride, padding = _settings(count, size, stride, padding)
    overhang, none = _overhang(x, size, stride, padding, ceil_mode), [0] * count
    if not any(overhang) and not divisor:
        return _pool_any(x, "average" if counts_padding else "inside", size, stride, padding)

    def average(y: Tensor, padding_value: float) -> Tensor:
        y = _padded(_padded(y, padding, padding, padding_value), none, overhang, 0)
        return _pool_any(y, "average", size, stride, none)

    if divisor:
        return average(x, 0) * (math.prod(size) / divisor)
    return average(x, 0) / average(x.new_ones(1, *x.shape[-count:]), counts_padding)


def _adaptive_max_pool(x: Tensor, shape: list[Any]) -> tuple[Tensor, Tensor]:
    windows = []
    for n, rows in zip(x.shape[-len(shape) :], shape, strict=True):
        starts = torch.arange(rows).unsqueeze(1) * n
        taps = torch.arange((n + rows - 1) // rows + 1)
        windows.append((starts // rows + taps).minimum((starts + n - 1) // rows))
    return _maxima(x, windows)


def _adaptive_average_pool(x: Value, shape: list[Any]) -> Any:
    axes = range(x.rank - len(shape), x.rank)
    whole = [axis for axis, rows in zip(axes, shape, strict=True) if rows == 1]
    x = ops.reduce_mean(x, whole) if whole else x
    for axis, rows in zip(axes, shape, strict=True):
        x = x if axis in whole else ops.resample(x, axis, "area", rows)
    return x


POOLS: dict[str, Any] = {
    "max_pool{}d": _max_pool,
    "max_pool{}d_with_indices": _max_pool_with_indices,
    "avg_pool{}d": _average_pool,
}
for count in (1, 2, 3):
    for name, function in POOLS.items():
        decomposition(getattr(aten, name.format(count)).default)(functools.partial(function, count))
    decomposition(getattr(aten, f"adaptive_max_pool{count}d").default)(_adaptive_max_pool)
    rule(getattr(aten, f"adaptive_avg_pool{count}d").default)(_adaptive_average_pool)
rule(aten._adaptive_avg_pool2d.default, aten._adaptive_avg_pool3d.default)(_adaptive_average_pool)
