"""Views, with the way back for writes through them, and other operations that move entries."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tilewise import ops
from tilewise.ops import Value
from tilewise.pytorch.registry import aten, decomposition, primitive, rule, write_back

# All other views decompose into these.
VIEWS = {
    *(aten.reshape.default, aten.permute.default, aten.slice.Tensor, aten.expand.default),
    *(aten.alias.default, aten.detach.default, aten.unfold.default, aten.diagonal.default),
    *(aten.view_as_real.default, aten.view_as_complex.default),
}
# Python's `x[a:]` ends here.
NO_END = 1 << 62


def axis_of(axis: int, rank: int) -> int:
    return axis % max(rank, 1)


def is_number(size: Any, number: int) -> bool:
    """Whether an argument is a special number. A symbolic size never is."""
    return isinstance(size, int) and size == number


def replaced(shape: Sequence[Any], axis: int, *extents: Any) -> list[Any]:
    return [*shape[:axis], *extents, *shape[axis + 1 :]]


def along(axis: int, rank: int, extent: Any = -1) -> list[Any]:
    """The shape of a vector that broadcasts along all other axes."""
    return replaced([1] * rank, axis, extent)


def write_back_by_position(view: Any, viewed: Tensor, new: Tensor, *args: Any) -> Tensor:
    positions = view(torch.arange(viewed.numel()).reshape(viewed.shape), *args)
    return viewed.flatten().index_put([positions], new).reshape(viewed.shape)


@rule(aten.reshape.default, is_linear=True)
def _reshape(x: Value, shape: list[Any]) -> Any:
    known = math.prod(size for size in shape if not is_number(size, -1))
    return ops.reshape(x, [math.prod(x.sizes) // known if is_number(n, -1) else n for n in shape])


write_back(aten.reshape.default, aten.alias.default)(lambda x, new, *_: new.reshape(x.shape))
decomposition(aten.view.default, aten._unsafe_view.default)(lambda x, shape: x.reshape(shape))


@decomposition(aten.unsqueeze.default)
def _unsqueeze(x: Tensor, axis: int) -> Tensor:
    axis %= x.dim() + 1
    return x.reshape([*x.shape[:axis], 1, *x.shape[axis:]])


@decomposition(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)
def _squeeze(x: Tensor, axes: Any = None) -> Tensor:
    listed = range(x.dim()) if axes is None else [axes] if isinstance(axes, int) else axes
    chosen = {axis_of(axis, x.dim()) for axis in listed}
    return x.reshape([n for axis, n in enumerate(x.shape) if axis not in chosen or n != 1])


@decomposition(aten.flatten.using_ints)
def _flatten(x: Tensor, first: int = 0, last: int = -1) -> Tensor:
    first, end = axis_of(first, x.dim()), axis_of(last, x.dim()) + 1
    return x.reshape([*x.shape[:first], math.prod(x.shape[first:end]), *x.shape[end:]])


@rule(aten.permute.default, is_linear=True)
def _permute(x: Value, axes: list[int]) -> Any:
    return ops.transpose(x, [axis % x.rank for axis in axes])


@write_back(aten.permute.default)
def _write_to_permuted(x: Tensor, new: Tensor, axes: list[int]) -> Tensor:
    return new.permute(sorted(range(x.dim()), key=lambda i: axes[i] % x.dim()))


@decomposition(aten.transpose.int, aten.t.default)
def _transpose(x: Tensor, a: int = 0, b: int = -1) -> Tensor:
    axes = list(range(x.dim()))
    if axes:
        axes[a], axes[b] = axes[b], axes[a]
    return x.permute(axes)


@rule(aten.expand.default, is_linear=True)
def _expand(x: Value, shape: list[Any], implicit: bool = False) -> Any:
    old = [1] * (len(shape) - x.rank) + list(x.sizes)
    return ops.broadcast(x, [a if is_number(b, -1) else b for a, b in zip(old, shape, strict=True)])


write_back(aten.expand.default)(lambda x, new, *_: new.reshape(x.shape))


def bounds(extent: Any, start: Any, end: Any) -> tuple[Any, Any]:
    def clamped(index: Any, default: Any) -> Any:
        if index is None or (isinstance(index, int) and index >= NO_END):
            return extent if index else default
        return max(index + extent, 0) if index < 0 else min(index, extent) if index else 0

    return clamped(start, 0), clamped(end, extent)


@rule(aten.slice.Tensor, is_linear=True)
def sliced(x: Value, axis: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Any:
    axis %= x.rank
    extent = x.sizes[axis]
    start, end = bounds(extent, start, end)
    if step == 1:
        return ops.slice(x, axis, start, end)
    # Whole rows of `step` entries, which start early rather than end late.
    count = (end - start + step - 1) // step
    lead = min(max(start + count * step - extent, 0), start)
    begin, stop = start - lead, start - lead + count * step
    rows = ops.slice(x, axis, begin, min(stop, extent))
    rows = ops.pad(rows, axis, 0, stop - extent) if stop > extent else rows
    rows = ops.reshape(rows, replaced(x.sizes, axis, count, step))
    return ops.reshape(ops.slice(rows, axis + 1, lead, lead + 1), replaced(x.sizes, axis, count))


@decomposition(aten.slice_scatter.default)
@write_back(aten.slice.Tensor)
def _slice_scatter(
    x: Tensor, new: Tensor, axis: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Tensor:
    axis %= x.dim()
    extent = x.shape[axis]
    start, end = bounds(extent, start, end)
    if new.numel() == 0:
        return x
    new = new.to(x.dtype)
    if step == 1:
        before = [aten.slice(x, axis, 0, start)] if start > 0 else []
        after = [aten.slice(x, axis, end)] if end < extent else []
        return torch.cat([*before, new, *after], axis)
    offsets = torch.arange(extent) - start
    is_new = (offsets >= 0) & (offsets < end - start) & (offsets % step == 0)
    spread = new.index_select(axis, (offsets // step).clamp(0, new.shape[axis] - 1))
    return torch.where(is_new.reshape(along(axis, x.dim())), spread, x)


@decomposition(aten.select.int)
def _select(x: Tensor, axis: int, index: Any) -> Tensor:
    axis %= x.dim()
    picked = aten.slice(x, axis, index, None if is_number(index, -1) else index + 1)
    return picked.reshape(replaced(x.shape, axis))


@decomposition(aten.select_scatter.default)
def _select_scatter(x: Tensor, new: Tensor, axis: int, index: Any) -> Tensor:
    end = None if is_number(index, -1) else index + 1
    return _slice_scatter(x, new.unsqueeze(axis % x.dim()), axis, index, end)


@decomposition(aten.split_with_sizes.default, aten.unsafe_split_with_sizes.default)
def _split_with_sizes(x: Tensor, sizes: list[Any], dim: int = 0) -> list[Tensor]:
    ends = list(itertools.accumulate(sizes, initial=0))
    if ends[-1] != x.shape[dim]:
        raise ValueError("the sizes do not add up")
    return [aten.slice(x, dim, *pair) for pair in itertools.pairwise(ends)]


@decomposition(aten.split.Tensor, aten.unsafe_split.Tensor)
def _split(x: Tensor, size: Any, dim: int = 0) -> list[Tensor]:
    count = int((x.shape[dim] + size - 1) // size) if x.shape[dim] else 1
    return [aten.slice(x, dim, i * size, (i + 1) * size) for i in range(count)]


@decomposition(aten.unbind.int)
def _unbind(x: Tensor, dim: int = 0) -> list[Tensor]:
    return [x.select(dim, index) for index in range(x.shape[dim])]


@rule(aten.unfold.default, is_linear=True, accepts=lambda x, *_: x.dim() > 0)
def _unfold(x: Value, axis: int, size: int, step: int) -> Any:
    axis %= x.rank
    count = (x.sizes[axis] - size) // step + 1
    starts = ops.reshape(ops.iota(x.graph, count) * step, [count, 1])
    positions = ops.reshape(starts + ops.iota(x.graph, size), along(axis, x.rank, count * size))
    windows = ops.reshape(ops.gather(x, positions, axis), replaced(x.sizes, axis, count, size))
    return ops.transpose(windows, [*replaced(range(x.rank + 1), axis + 1), axis + 1])


@rule(aten.diagonal.default, is_linear=True)
def _diagonal(x: Value, offset: int = 0, a: int = 0, b: int = 1) -> Any:
    a, b = a % x.rank, b % x.rank
    rows, columns = x.sizes[a], x.sizes[b]
    others = [axis for axis in range(x.rank) if axis not in (a, b)]
    kept = [x.sizes[axis] for axis in others]
    flat = ops.reshape(ops.transpose(x, [*others, a, b]), [*kept, rows * columns])
    count = min(rows + min(offset, 0), columns - max(offset, 0))
    start = offset if offset >= 0 else -offset * columns
    return sliced(flat, len(kept), start, start + (count - 1) * (columns + 1) + 1, columns + 1)


@rule(aten.cat.default, promotes="same", is_linear=True)
def _cat(parts: list[Value | None], axis: int = 0) -> Any:
    present = [part for part in parts if part is not None]
    return ops.concat(present, axis % present[0].rank) if present[1:] else present[0]


@decomposition(aten.stack.default)
def _stack(parts: list[Tensor], dim: int = 0) -> Tensor:
    return torch.cat([part.unsqueeze(dim) for part in parts], dim)


@rule(aten.repeat.default, is_linear=True)
def _repeat(x: Value, counts: list[Any]) -> Any:
    old = [1] * (len(counts) - x.rank) + list(x.sizes)
    if not old:
        return x
    return ops.tile(ops.reshape(x, old), [a * b for a, b in zip(old, counts, strict=True)])


@decomposition(aten.repeat_interleave.self_int)
def _repeat_interleave(x: Tensor, count: Any, dim: int | None = None, **_size: Any) -> Tensor:
    x, axis = (x.flatten(), 0) if dim is None else (x, dim % x.dim())
    repeated = x.unsqueeze(axis + 1).expand(replaced(x.shape, axis, x.shape[axis], count))
    return repeated.flatten(axis, axis + 1)


@rule(aten.flip.default, is_linear=True)
def _flip(x: Value, axes: list[int]) -> Any:
    for axis in (axis % x.rank for axis in axes if x.rank):
        extent = x.sizes[axis]
        positions = (extent - 1) - ops.iota(x.graph, extent)
        x = ops.gather(x, ops.reshape(positions, along(axis, x.rank, extent)), axis)
    return x


@decomposition(aten.roll.default)
def _roll(x: Tensor, shifts: list[Any], axes: Sequence[int] = ()) -> Tensor:
    if not axes or x.numel() == 0:
        return _roll(x.flatten(), shifts, [0]).reshape(x.shape) if x.numel() else x
    for shift, axis in zip(shifts, axes, strict=True):
        if cut := -shift % x.shape[axis]:
            x = torch.cat([aten.slice(x, axis, cut), aten.slice(x, axis, 0, cut)], axis)
    return x


@primitive
def pad_with_zeros(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    return aten.constant_pad_nd(x, [0, 0] * (x.dim() - 1 - axis) + [before, after])


@rule(pad_with_zeros, is_linear=True)
def _pad_with_zeros(x: Value, axis: int, before: Any, after: Any) -> Any:
    return ops.pad(x, axis, before, after)


def margins_by_axis(x: Tensor, margins: Sequence[Any]) -> list[tuple[int, Any, Any]]:
    """PyTorch lists them from the last axis on."""
    pairs = enumerate(zip(margins[::2], margins[1::2], strict=True))
    return [(x.dim() - 1 - i, before, after) for i, (before, after) in pairs]


def cropped(x: Tensor, axis: int, before: Any, after: Any) -> Tensor:
    """Applies the margins that are negative."""
    if before >= 0 and after >= 0:
        return x
    return aten.slice(x, axis, max(-before, 0), x.shape[axis] + min(after, 0))


@decomposition(aten.constant_pad_nd.default)
def _constant_pad(x: Tensor, margins: list[Any], value: Any = 0) -> Tensor:
    for axis, before, after in margins_by_axis(x, margins):
        if is_number(before, 0) and is_number(after, 0):
            continue
        extent, before_zeros = x.shape[axis], max(before, 0)
        x = pad_with_zeros(x, axis, before_zeros, max(after, 0))
        if value != 0:
            offsets = torch.arange(x.shape[axis]).reshape(along(axis, x.dim())) - before_zeros
            x = x.masked_fill((offsets < 0) | (offsets >= extent), value)
        x = cropped(x, axis, before, after)
    return x


@decomposition(aten._pad_circular.default)
def _pad_circular(x: Tensor, margins: list[Any]) -> Tensor:
    for axis, before, after in margins_by_axis(x, margins):
        x = cropped(x, axis, before, after)
        extent = x.shape[axis]
        front = [x.narrow(axis, extent - before, before)] if before > 0 else []
        back = [x.narrow(axis, 0, after)] if after > 0 else []
        x = torch.cat([*front, x, *back], axis)
    return x


@decomposition(aten.pad.default)
def _pad(x: Tensor, margins: list[Any], mode: str = "constant", value: Any = None) -> Any:
    return _pad_circular(x, margins) if mode == "circular" else NotImplemented
