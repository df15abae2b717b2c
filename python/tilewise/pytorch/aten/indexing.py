"""Operations that read or write entries by their indices. All end in a gather or its adjoint."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tilewise import ops
from tilewise.ops import Value
from tilewise.pytorch.aten.gradients import straight_through
from tilewise.pytorch.aten.shapes import along, replaced
from tilewise.pytorch.registry import IN_PYTORCH, aten, decomposition, primitive, rule
from tilewise.pytorch.tape import Node, Ref, entries_of

type Indices = Sequence[Tensor | None]


def _broadcast_outside(axis: int, *tensors: Tensor) -> list[Tensor]:
    common = torch.broadcast_shapes(*(replaced(one.shape, axis, 1) for one in tensors))
    return [one.expand(replaced(common, axis, one.shape[axis])) for one in tensors]


@primitive
def take(table: Tensor, indices: Tensor, axis: int) -> Tensor:
    """A gather that broadcasts along the other axes. An index out of range gives 0."""
    table, indices = _broadcast_outside(axis, table, indices.long())
    inside = indices.clamp(0, table.shape[axis] - 1)
    return table.gather(axis, inside).masked_fill(inside != indices, 0)


@rule(take, is_linear=True)
def _take(table: Value, indices: Value, axis: int) -> Any:
    return ops.gather(table, indices, axis)


@primitive
def scatter_sum(x: Tensor, indices: Tensor, axis: int, extent: int) -> Tensor:
    """The adjoint of `take`, for indices that broadcast to `x`."""
    inside = indices.long().clamp(0, extent - 1)
    zeros = x.new_zeros(replaced(x.shape, axis, extent))
    return zeros.scatter_add(axis, inside.expand(x.shape), x.masked_fill(inside != indices, 0))


@rule(scatter_sum, is_linear=True)
def _scatter_sum(x: Value, indices: Value, axis: int, extent: Any) -> Any:
    return ops.scatter_add(x, indices, axis, replaced(x.sizes, axis, extent))


@primitive
def checked(x: Tensor, indices: Tensor, low: int, limit: int, ignored: int | None) -> Tensor:
    """`x`, which was computed from `indices`. Those must be in [low, limit), or be `ignored`."""
    if not indices.is_meta:
        is_bad = (indices < low) | (indices >= limit)
        if (is_bad if ignored is None else is_bad & (indices != ignored)).any():
            raise _index_error(limit)
    return x.clone()


def _index_error(limit: Any) -> IndexError:
    return IndexError(f"an index is out of range for an axis of size {limit}")


@rule(checked, is_linear=True)
def _checked(x: Value, indices: Value, low: Any, limit: Any, ignored: Any, *, context: Any) -> Any:
    source = context.node.operands[1]
    if source.is_folded and isinstance(limit, int):
        entries = entries_of(source)
        if ((entries >= low) & (entries < limit)).all():
            return x
    indices = ops.convert(indices, "int64")
    is_valid = (indices >= low) & (indices < limit)
    is_valid = is_valid if ignored is None else is_valid | (indices == ignored)
    return context.lowering.check(x, is_valid, _index_error(limit))


def _pick(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return checked(take(x, indices, axis), indices, 0, x.shape[axis], None)


def _is_degenerate(x: Tensor, *others: Tensor) -> bool:
    return x.dim() == 0 or any(one.numel() == 0 for one in (x, *others))


def _cut_to(x: Tensor, shape: Sequence[Any], but: int | None = None) -> Tensor:
    for axis, extent in enumerate(shape):
        if axis != but and x.shape[axis] != extent:
            x = x.narrow(axis, 0, extent)
    return x


@decomposition(aten.gather.default)
def _gather(x: Tensor, axis: int, indices: Tensor, sparse_grad: bool = False) -> Any:
    if _is_degenerate(x, indices) or indices.dim() == 0 or sparse_grad:
        return IN_PYTORCH
    return _pick(_cut_to(x, indices.shape, axis % x.dim()), indices, axis % x.dim())


@decomposition(aten.index_select.default)
def _index_select(x: Tensor, axis: int, indices: Tensor) -> Any:
    if _is_degenerate(x, indices):
        return IN_PYTORCH
    return _pick(x, indices.reshape(along(axis % x.dim(), x.dim())), axis % x.dim())


@decomposition(aten.embedding.default)
def _embedding(
    table: Tensor, indices: Tensor, padding: int = -1, by_frequency: bool = False, sparse: Any = 0
) -> Any:
    if by_frequency or sparse or _is_degenerate(table, indices):
        return IN_PYTORCH
    # The samples stay on axis 0, so that they keep their sharding.
    rows = indices.unsqueeze(-1) if indices.dim() > 1 else indices.reshape(-1, 1, 1)
    axis = rows.dim() - 2
    y = _pick(table.reshape([1] * axis + list(table.shape)), rows, axis)
    y = y if padding < 0 else torch.where(rows == padding, y.detach(), y)
    return y.reshape(*indices.shape, table.shape[1])


@decomposition(aten.one_hot.default)
def _one_hot(indices: Tensor, classes: Any = -1) -> Any:
    column = indices.unsqueeze(-1)
    return checked((column == torch.arange(classes)).long(), column, 0, classes, None)


def _last_writes(indices: Tensor, axis: int, extent: Any) -> Tensor:
    """Where along `axis` the last index of each target stands, or -1."""
    ordered, origins = indices.sort(dim=axis, stable=True)
    end = ordered.new_full(replaced(ordered.shape, axis, 1), -1)
    following = torch.cat([aten.slice(ordered, axis, 1), end], axis)
    return scatter_sum((origins + 1) * (ordered != following), ordered, axis, extent) - 1


def _put(x: Tensor, axis: int, indices: Tensor, new: Any, accumulates: bool = False) -> Tensor:
    """`indices` broadcast to `new`, which may also be a number."""
    extent = x.shape[axis]
    if accumulates:
        y = x + scatter_sum(new, indices, axis, extent)
    elif not torch.is_tensor(new) or new.dim() == 0:
        hits = scatter_sum(torch.ones_like(indices, dtype=torch.float32), indices, axis, extent)
        y = x.masked_fill(hits > 0, new)
    else:
        origins = _last_writes(indices, axis, extent)
        written = take(new, origins, axis)
        if new.requires_grad:
            # PyTorch also gives the gradient to entries that a later one replaces.
            written = straight_through(written, scatter_sum(new, indices, axis, extent))
        y = torch.where(origins >= 0, written, x)
    return checked(y, indices, 0, extent, None)


def _scatter(x: Tensor, axis: int, indices: Tensor, new: Any, accumulates: bool = False) -> Any:
    if _is_degenerate(x, indices) or indices.dim() == 0:
        return IN_PYTORCH
    axis %= x.dim()
    if any(
        a != b for i, (a, b) in enumerate(zip(x.shape, indices.shape, strict=True)) if i != axis
    ):
        y = x.clone()
        part = _cut_to(y, indices.shape, axis)
        part.copy_(_scatter(part, axis, indices, new, accumulates))
        return y
    new = _cut_to(new, indices.shape) if torch.is_tensor(new) else new
    return _put(x, axis, indices, new, accumulates)


decomposition(aten.scatter.src, aten.scatter.value)(_scatter)
decomposition(aten.scatter_add.default)(lambda *args: _scatter(*args, accumulates=True))  # type: ignore[misc]


@decomposition(aten.scatter_reduce.two)
def _scatter_reduce(
    x: Tensor, axis: int, indices: Tensor, new: Tensor, how: str, include_self: bool = True
) -> Any:
    if how == "prod" or not x.is_floating_point() or _is_degenerate(x, indices):
        return IN_PYTORCH
    if replaced(x.shape, axis % x.dim()) != replaced(indices.shape, axis % x.dim()):
        return IN_PYTORCH
    new, zeros = _cut_to(new, indices.shape), torch.zeros_like(x)
    counts = zeros.scatter_add(axis, indices, torch.ones_like(new))
    # Whether an entry of `x` takes part.
    counts_own = torch.ones_like(x, dtype=torch.bool) if include_self else counts == 0
    if how in ("sum", "mean"):
        total = x.where(counts_own, 0).scatter_add(axis, indices, new)
        return total if how == "sum" else total / (counts + counts_own)
    # In the order of their values, so that the last to be written wins. NaN sorts last.
    sign = 1 if how == "amax" else -1
    order = (new.detach() * sign).argsort(dim=axis)
    best = x.detach().scatter(axis, indices.gather(axis, order), new.detach().gather(axis, order))
    best = torch.where(counts_own, torch.maximum(best * sign, x.detach() * sign) * sign, best)
    wins, own_wins = new == best.gather(axis, indices), x == best
    ties = own_wins.to(x.dtype).scatter_add(axis, indices, wins.to(x.dtype))
    shares = x.where(own_wins & counts_own, 0).scatter_add(axis, indices, new.where(wins, 0))
    return straight_through(best, shares / ties)


def _put_slices(x: Tensor, axis: int, indices: Tensor, new: Any, accumulates: bool = False) -> Any:
    if _is_degenerate(x, indices) or (torch.is_tensor(new) and new.dim() not in (0, x.dim())):
        return IN_PYTORCH
    axis %= x.dim()
    return _put(x, axis, indices.reshape(along(axis, x.dim())), new, accumulates)


decomposition(aten.index_copy.default)(_put_slices)
decomposition(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)(
    lambda x, axis, indices, new: _put_slices(
        x, axis, torch.where(indices < 0, indices + (x.shape[axis] if x.dim() else 1), indices), new
    )
)
decomposition(aten.index_add.default)(
    lambda x, axis, indices, new, alpha=1: _put_slices(
        x, axis, indices, new if alpha == 1 else new * alpha, True
    )
)


class _Selection:
    """Indexing by tensors, as one index into the indexed axes, flattened."""

    def __init__(self, x: Tensor, indices: Indices) -> None:
        by_axis: list[Tensor | None] = []
        for one in indices:
            is_mask = one is not None and one.dtype in (torch.bool, torch.uint8)
            by_axis += one.nonzero().unbind(1) if one is not None and is_mask else [one]
        self.given = {axis: one.long() for axis, one in enumerate(by_axis) if one is not None}
        self.extents, axes = x.shape, list(self.given)
        others = [axis for axis in range(x.dim()) if axis not in axes]
        # The indexed axes stay in their place if they are neighbours, and else come first.
        self.axis = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
        self.order = [*others[: self.axis], *axes, *others[self.axis :]]
        self.table = x.permute(self.order).flatten(self.axis, self.axis + len(axes) - 1)
        flat: Any = 0
        for axis, one in self.given.items():
            flat = flat * x.shape[axis] + torch.where(one < 0, one + x.shape[axis], one)
        self.shape = replaced(self.table.shape, self.axis, *flat.shape)
        self.indices = flat.reshape(along(self.axis, self.table.dim(), flat.numel()))

    def checked(self, y: Tensor) -> Tensor:
        for axis, one in self.given.items():
            y = checked(y, one, -self.extents[axis], self.extents[axis], None)
        return y


@decomposition(aten.index.Tensor, aten._unsafe_index.Tensor)
def _index(x: Tensor, indices: Indices) -> Any:
    at = _Selection(x, indices)
    if _is_degenerate(x, at.indices):
        return IN_PYTORCH
    return at.checked(take(at.table, at.indices, at.axis).reshape(at.shape))


@decomposition(aten.index_put.default, aten._unsafe_index_put.default)
def _index_put(x: Tensor, indices: Indices, new: Tensor, accumulates: bool = False) -> Any:
    (first, mask), *others = [(i, one) for i, one in enumerate(indices) if one is not None]
    if mask.dtype == torch.bool and not others and new.dim() <= x.dim() - first - mask.dim():
        mask = mask.reshape(*mask.shape, *[1] * (x.dim() - first - mask.dim()))
        return torch.where(mask, x + new if accumulates else new, x)
    at = _Selection(x, indices)
    if _is_degenerate(x, at.indices):
        return IN_PYTORCH
    new = new.reshape(new.shape[max(new.dim() - len(at.shape), 0) :]).expand(at.shape)
    new = new.reshape(replaced(at.table.shape, at.axis, math.prod(at.indices.shape)))
    y = _put(at.table, at.axis, at.indices, new, accumulates)
    y = y.reshape([x.shape[axis] for axis in at.order])
    return at.checked(y.permute([at.order.index(axis) for axis in range(x.dim())]))


def _triangle(x: Tensor, diagonal: Any, is_upper: bool) -> Tensor:
    offsets = torch.arange(x.shape[-1]) - torch.arange(x.shape[-2]).unsqueeze(1)
    return x.masked_fill(offsets < diagonal if is_upper else offsets > diagonal, 0)


decomposition(aten.triu.default)(lambda x, diagonal=0: _triangle(x, diagonal, True))
decomposition(aten.tril.default)(lambda x, diagonal=0: _triangle(x, diagonal, False))


def range_of(indices: Ref, nodes: Sequence[Node]) -> tuple[int, int | None] | None:
    """The least limit among the nodes that check `indices` as they are, and its ignored index."""
    same, ranges = {indices}, []
    for node in nodes:
        if node.op in (aten.reshape.default, aten._to_copy.default) and node.operands[0] in same:
            same.update(node.results)
        elif node.name == "checked" and node.args[1] in same and node.args[2] == 0:
            ranges.append((getattr(node.args[3], "hint", node.args[3]), node.args[4]))
    return min(ranges, key=lambda pair: (pair[1] is not None, pair[0]), default=None)
