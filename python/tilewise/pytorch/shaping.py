"""Rules for views, indexing and reductions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tilewise import layers
from tilewise.pytorch import tensors
from tilewise.pytorch.rules import MIXES_SAMPLES, RULES, Call, is_stored, rule
from tilewise.pytorch.tensors import (
    Tensor,
    Unsupported,
    binary,
    cut,
    expand,
    multiply,
    reduce,
    take,
    unary,
    where,
    with_extent,
)

VIEWS = ("view", "_unsafe_view", "reshape", "squeeze", "unsqueeze")


@rule(*VIEWS, "alias", "clone", "lift_fresh_copy")
def _view(call: Call, x: Tensor, *_: Any) -> Tensor:
    return x.viewed(call.shape)


@rule("expand", "repeat")
def _expand(call: Call, x: Tensor, *_: Any) -> Tensor:
    added = len(call.shape) - x.rank
    if any(call.shape[added + axis] != x.shape[axis] for axis in call.batch_axes):
        raise Unsupported(MIXES_SAMPLES)
    return expand(x, call.shape)


@rule("copy")
def _copy(call: Call, _target: Any, source: Any, *_: Any) -> Tensor:
    return expand(call.tensor(source), call.shape)


@rule("permute")
def _permute(_call: Call, x: Tensor, axes: Sequence[int]) -> Tensor:
    return tensors.permute(x, axes)


def _range_of(
    call: Call, x: Tensor, axis: int, begin: int | None, end: int | None, step: int
) -> range:
    picked = range(x.shape[axis])[begin:end:step]
    if len(picked) < x.shape[axis] or (
        axis % x.rank in call.batch_axes and end is not None and end < 2**62
    ):
        call.axis(x, axis)
    return picked


@rule("slice")
def _slice(
    call: Call, x: Tensor, axis: int, begin: int | None, end: int | None, step: int
) -> Tensor:
    picked = _range_of(call, x, axis, begin, end, step)
    if step == 1:
        return cut(x, axis % x.rank, picked.start, picked.stop)
    return take(x, axis % x.rank, call.constant(np.array(picked)))


@rule("select")
def _select(call: Call, x: Tensor, axis: int, index: int) -> Tensor:
    index %= x.shape[axis]
    return cut(x, call.axis(x, axis), index, index + 1).viewed(call.shape)


@rule("slice_scatter")
def _replace_slice(
    call: Call, base: Any, part: Any, axis: int, begin: int | None, end: int | None, step: int
) -> Tensor:
    x = call.tensor(base)
    axis %= x.rank
    picked = _range_of(call, x, axis, begin, end, step)
    if step != 1:
        raise Unsupported("it writes with a step")
    before = [cut(x, axis, 0, picked.start)] if picked.start else []
    after = [cut(x, axis, picked.stop, x.shape[axis])] if picked.stop < x.shape[axis] else []
    return tensors.concat([*before, call.tensor(part), *after], axis)


@rule("select_scatter")
def _replace_entry(call: Call, base: Any, part: Any, axis: int, index: int) -> Any:
    index %= base.shape[axis]
    row = call.tensor(part).viewed(with_extent(call.shape, axis % len(call.shape), 1))
    return _replace_slice(call, base, row, axis, index, index + 1, 1)


@rule("split_with_sizes")
def _split(call: Call, x: Tensor, sizes: Sequence[int], axis: int) -> list[Tensor]:
    ends = np.cumsum(sizes).tolist()
    return [
        cut(x, call.axis(x, axis), end - size, end) for size, end in zip(sizes, ends, strict=True)
    ]


@rule("cat")
def _concatenate(call: Call, parts: Sequence[Any], axis: int) -> Tensor:
    present = [call.tensor(x) for x in parts if 0 not in x.shape]
    return tensors.concat(present, call.axis(present[0], axis))


@rule("flip")
def _flip(call: Call, x: Tensor, axes: Sequence[int]) -> Tensor:
    for axis in axes:
        x = take(x, call.axis(x, axis), call.constant(np.arange(x.shape[axis])[::-1]))
    return x


@rule("constant_pad_nd")
def _pad(call: Call, x: Tensor, widths: Sequence[int], value: float) -> Tensor:
    for axis, before, after in zip(
        range(x.rank - 1, -1, -1), widths[::2], widths[1::2], strict=False
    ):
        if before or after:
            x = cut(x, call.axis(x, axis), max(-before, 0), x.shape[axis] + min(after, 0))
            ends = [
                [tensors.filled(value, with_extent(x.shape, axis, n))] if n > 0 else []
                for n in (before, after)
            ]
            x = tensors.concat([*ends[0], x, *ends[1]], axis)
    return x


def _indices(call: Call, indices: Any, extent: int) -> Tensor:
    if isinstance(indices, Tensor):
        return where(binary("Less", indices, 0), tensors.add(indices, extent), indices)
    if indices.dtype == torch.bool:
        raise Unsupported("it picks entries by a mask")
    return call.constant(indices.numpy() % extent)


@rule("index_select")
def _index_select(call: Call, x: Any, axis: int, indices: Any) -> Tensor:
    table = call.tensor(x)
    return take(table, call.axis(table, axis), _indices(call, indices, table.shape[axis])).viewed(
        call.shape
    )


@rule("index")
def _index(call: Call, x: Any, lists: Sequence[Any]) -> Any:
    """Indices of neighbouring axes become one index of those axes together."""
    table = call.tensor(x)
    axes = [axis for axis, indices in enumerate(lists) if indices is not None]
    if axes != list(range(axes[0], axes[-1] + 1)):
        raise Unsupported("it indexes axes that are not neighbours")
    flat: Tensor = tensors.filled(0)
    for axis in axes:
        flat = tensors.add(
            multiply(flat, table.shape[axis]), _indices(call, lists[axis], table.shape[axis])
        )
    joined = (
        *table.shape[: axes[0]],
        math.prod(table.shape[axis] for axis in axes),
        *table.shape[axes[-1] + 1 :],
    )
    return take(table.viewed(joined), axes[0], flat).viewed(call.shape)


def _one_hot(call: Call, x: Tensor, axis: int, indices: Any) -> Tensor:
    """Marks the one entry that `indices` has for each line along the axis."""
    if tuple(indices.shape) != with_extent(x.shape, axis, 1):
        raise Unsupported("it takes other than one entry of each line")
    places = np.arange(x.shape[axis]).reshape(with_extent((1,) * x.rank, axis, -1))
    return binary("Equal", call.constant(places), call.tensor(indices))


@rule("gather")
def _gather(call: Call, x: Any, axis: int, indices: Any, _sparse: bool) -> Tensor:
    table = call.tensor(x)
    axis = call.axis(table, axis)
    return reduce("sum", where(_one_hot(call, table, axis, indices), table, 0), [axis])


@rule("scatter")
def _scatter(
    call: Call, x: Any, axis: int, indices: Any, values: Any, combination: str | None = None
) -> Tensor:
    if combination is not None:
        raise Unsupported("it combines entries")
    base = call.tensor(x)
    return where(
        _one_hot(call, base, call.axis(base, axis), indices), call.operand(values), call.operand(x)
    )


@rule("embedding")
def _embedding(
    call: Call, table: Any, indices: Any, padding: int, by_frequency: bool, _sparse: bool
) -> Tensor:
    if by_frequency:
        raise Unsupported("it scales gradients by frequency")
    tokens = call.tensor(indices)
    count, width = table.shape
    if not is_stored(table):
        return take(table, 0, tokens).viewed(call.shape)
    layer = layers.Embedding(
        tokens.natural,
        weights=call.weights(table),
        num_embeddings=count,
        embedding_dim=width,
        padding_idx=padding if padding >= 0 else None,
    )
    return Tensor(layer, (*tensors.sample_shape(tokens.shape), width), call.shape)


def _reduced_axes(call: Call, x: Tensor, axes: Any) -> list[int]:
    listed = [axes] if isinstance(axes, int) else axes if isinstance(axes, list | tuple) else []
    return [call.axis(x, axis) for axis in listed or range(x.rank)]


REDUCTIONS = {
    "sum": "sum",
    "mean": "mean",
    "amax": "max",
    "amin": "min",
    "prod": "product",
    "any": "max",
    "all": "min",
}
for _name, _mode in REDUCTIONS.items():

    def _reduce(call: Call, x: Tensor, axes: Any = None, *_: Any, mode: str = _mode) -> Tensor:
        x = binary("NotEqual", x, 0) if call.dtype == torch.bool else x
        return reduce(mode, x, _reduced_axes(call, x, axes)).viewed(call.shape)

    RULES[_name] = _reduce


@rule("argmax", "argmin")
def _place_of_extreme(call: Call, x: Tensor, axis: int | None, *_: Any) -> Tensor:
    if axis is None:
        _reduced_axes(call, x, None)
        x = x.viewed((math.prod(x.shape),))
    axis = call.axis(x, axis) if axis is not None else 0
    extent = x.shape[axis]
    wins = binary("Equal", x, reduce("max" if "max" in str(call.operation) else "min", x, [axis]))
    places = call.constant(np.arange(extent).reshape(with_extent((1,) * x.rank, axis, -1)))
    return reduce("min", where(wins, places, extent), [axis]).viewed(call.shape)


@rule("max", "min")
def _extreme(call: Call, x: Tensor, axis: int | None = None, *_: Any) -> Any:
    if axis is None:
        return RULES[f"a{call.operation.overloadpacket.__name__}"](call, x)
    # The first of equal entries has all the gradient.
    place = _place_of_extreme(call, x, axis)
    value = _gather(call, x, axis, place.viewed(with_extent(x.shape, axis % x.rank, 1)), False)
    return value.viewed(call.shape), place


@rule("var")
def _variance(call: Call, x: Tensor, axes: Any, correction: float | None, _keeps: bool) -> Tensor:
    reduced = _reduced_axes(call, x, axes)
    squares = unary("Square", binary("Subtract", x, reduce("mean", x, reduced)))
    divisor = math.prod(x.shape[axis] for axis in reduced) - (
        1 if correction is None else correction
    )
    return multiply(reduce("sum", squares, reduced), 1 / divisor if divisor else math.nan).viewed(
        call.shape
    )


@rule("linalg_vector_norm")
def _norm(call: Call, x: Tensor, order: float, axes: Any, *_: Any) -> Tensor:
    reduced = _reduced_axes(call, x, axes)
    if order in (1, math.inf):
        return reduce("sum" if order == 1 else "max", unary("Abs", x), reduced).viewed(call.shape)
    if order != 2:
        raise Unsupported(f"its order is {order}")
    squares = reduce("sum", unary("Square", x), reduced)
    # At 0 the gradient is 0.
    is_zero = binary("Equal", squares, 0)
    return where(is_zero, 0, unary("Sqrt", where(is_zero, 1, squares))).viewed(call.shape)


@rule("cumsum")
def _running_sum(call: Call, x: Tensor, axis: int, *_: Any) -> Tensor:
    axis = call.axis(x, axis)
    return tensors.along(x, axis, call.whole(np.triu(np.ones((x.shape[axis],) * 2))))


@rule("_softmax")
def _softmax(call: Call, x: Tensor, axis: int, *_: Any) -> Tensor:
    return tensors.softmax(x, call.axis(x, axis))


@rule("_log_softmax")
def _log_softmax(call: Call, x: Tensor, axis: int, *_: Any) -> Tensor:
    axes = [call.axis(x, axis)]
    shifted = binary("Subtract", x, reduce("max", unary("StopGradient", x), axes))
    return binary("Subtract", shifted, unary("Log", reduce("sum", unary("Exp", shifted), axes)))
