"""PyTorch's tensors as layers.

A tensor is seen as it would be for a mini-batch of one sample, wherever its batch axis lies. That
is what a layer computes, so views need no layer until something reads them.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tilewise import initializers, layers, nn
from tilewise.arrays import Array
from tilewise.graph import Layer, Shape, Weights
from tilewise.optimizers import Frozen


class Unsupported(Exception):
    """It says what about an operation is the obstacle."""


@dataclass(frozen=True)
class Tensor:
    layer: Layer
    # The layer's sample shape, which has as many entries as `shape`.
    stored: Shape
    shape: Shape
    # Where it is all of some weights, or their transposed matrix.
    weights: Weights | None = None
    is_transposed: bool = False

    @property
    def rank(self) -> int:
        return len(self.shape)

    def at(self, sample: Sequence[int]) -> Layer:
        """The layer that has it in this sample shape."""
        return (
            self.layer if tuple(sample) == self.stored else layers.Reshape(self.layer, dims=sample)
        )

    @property
    def natural(self) -> Layer:
        return self.at(sample_shape(self.shape))

    def viewed(self, shape: Sequence[int]) -> "Tensor":
        return self if tuple(shape) == self.shape else Tensor(self.layer, self.stored, tuple(shape))


type Operand = Tensor | float


def sample_shape(shape: Shape) -> Shape:
    """A leading 1 is usually the batch axis, which layers do not count."""
    return shape[1:] if len(shape) > 1 and shape[0] == 1 else shape or (1,)


def tensor(layer: Layer, shape: Sequence[int]) -> Tensor:
    return Tensor(layer, sample_shape(tuple(shape)), tuple(shape))


def given_weights(name: str, is_trained: bool) -> Weights:
    """Their values come from the session."""
    return Weights(
        initializers.ConstantInitializer(), None if is_trained else Frozen(), name, row_major=True
    )


def of_weights(weights: Weights, shape: Shape) -> Tensor:
    stored = sample_shape(shape)
    return Tensor(layers.WeightsLayer(weights=weights, dims=stored), stored, shape, weights)


def sample_axis(x: Tensor, axis: int) -> tuple[Shape, int]:
    """A sample shape that has the axis, and its number there."""
    axis %= max(x.rank, 1)
    sample = sample_shape(x.shape) if axis > 0 else x.shape or (1,)
    return sample, axis - max(x.rank - len(sample), 0)


def with_extent(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis:][1:])


@dataclass
class Constants:
    """Frozen weights for the arrays that a graph holds. They are named by their contents."""

    prefix: str = ""
    values: dict[str, Array] = field(default_factory=dict)
    _weights: dict[str, Weights] = field(default_factory=dict)

    def whole(self, array: Array) -> Tensor:
        entries = np.ascontiguousarray(array, np.float64)
        name = f"{self.prefix}constant/{hashlib.sha256(entries.tobytes()).hexdigest()[:16]}"
        self.values[name] = entries
        weights = self._weights.setdefault(name, given_weights(name, False))
        return of_weights(weights, array.shape)

    def compact(self, array: Array) -> Tensor:
        """It stores nothing along the axes on which the array is the same."""
        core = array
        for axis in range(array.ndim):
            first = core.take([0], axis)
            core = first if (core == first).all() else core
        return expand(self.whole(core), array.shape)


def expand(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Repeats it until it has the shape. New axes go in front."""
    shape = tuple(shape)
    padded = (1,) * (len(shape) - x.rank) + x.shape
    if padded == shape:
        return x.viewed(shape)
    sample = sample_shape(shape)
    return tensor(layers.Tessellate(x.at(padded[-len(sample) :]), dims=sample), shape)


def unary(name: str, x: Tensor, **settings: Any) -> Tensor:
    """An entry-wise layer or operator."""
    return tensor(getattr(layers, name)(x.natural, **settings), x.shape)


def _aligned(*operands: Tensor) -> tuple[list[Layer], Shape]:
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    return [expand(x, shape).natural for x in operands], shape


# The operator that has a number for its second argument, and the one that has it for its first.
WITH_NUMBER = {
    "Add": ("AddConstant", "AddConstant"),
    "Subtract": ("SubtractConstant", "ConstantSubtract"),
    "Multiply": ("Scale", "Scale"),
    "Max": ("MaxConstant", "MaxConstant"),
    "Min": ("MinConstant", "MinConstant"),
}


def filled(value: float, shape: Shape = ()) -> Tensor:
    return tensor(layers.Constant(value=float(value), num_neurons=sample_shape(shape)), shape)


def as_tensor(x: Operand) -> Tensor:
    return x if isinstance(x, Tensor) else filled(x)


def binary(name: str, a: Operand, b: Operand) -> Tensor:
    if name in WITH_NUMBER and isinstance(a, Tensor) and not isinstance(b, Tensor):
        return unary(WITH_NUMBER[name][0], a, constant=float(b))
    if name in WITH_NUMBER and isinstance(b, Tensor) and not isinstance(a, Tensor):
        return unary(WITH_NUMBER[name][1], b, constant=float(a))
    parents, shape = _aligned(as_tensor(a), as_tensor(b))
    return tensor(getattr(layers, name)(*parents), shape)


def add(a: Operand, b: Operand | None) -> Tensor:
    return as_tensor(a) if b is None or b == 0 else binary("Add", a, b)


def multiply(a: Operand, b: Operand | None) -> Tensor:
    return as_tensor(a) if b is None or b == 1 else binary("Multiply", a, b)


def where(condition: Tensor, a: Operand, b: Operand) -> Tensor:
    parents, shape = _aligned(condition, *(x for x in (b, a) if isinstance(x, Tensor)))
    # It tests for 0.
    if_true, if_false = (None if isinstance(x, Tensor) else float(x) for x in (b, a))
    return tensor(
        layers.Select(parents, value=0, epsilon=0.5, if_true=if_true, if_false=if_false), shape
    )


def permute(x: Tensor, axes: Sequence[int]) -> Tensor:
    axes = [axis % x.rank for axis in axes]
    shape = tuple(x.shape[axis] for axis in axes)
    moved = [axis for axis in axes if x.shape[axis] > 1]
    if moved == sorted(moved):
        result = x.viewed(shape)
    else:
        kept = sorted(moved)
        source = x.at([x.shape[axis] for axis in kept])
        layer = layers.TensorPermute(source, axes=[kept.index(axis) for axis in moved])
        result = Tensor(layer, tuple(x.shape[axis] for axis in moved), shape)
    if x.weights is not None and axes == [1, 0]:
        return replace(result, weights=x.weights, is_transposed=not x.is_transposed)
    return result


def swap(x: Tensor, first: int, second: int) -> Tensor:
    axes = list(range(x.rank))
    axes[first], axes[second] = axes[second], axes[first]
    return permute(x, axes)


def cut(x: Tensor, axis: int, begin: int, end: int) -> Tensor:
    if (begin, end) == (0, x.shape[axis]):
        return x
    sample, own = sample_axis(x, axis)
    layer = nn.piece(x.at(sample), own, begin, end)
    return Tensor(
        layer, with_extent(sample, own, end - begin), with_extent(x.shape, axis, end - begin)
    )


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    extent = sum(x.shape[axis] for x in parts)
    sample, own = sample_axis(parts[0], axis)
    layer = layers.Concatenation([x.at(sample_axis(x, axis)[0]) for x in parts], axis=own)
    return Tensor(
        layer, with_extent(sample, own, extent), with_extent(parts[0].shape, axis, extent)
    )


def reduce(mode: str, x: Tensor, axes: Sequence[int]) -> Tensor:
    """The axes stay, with extent 1. `mode` is "sum", "mean", "max", "min" or "product"."""
    axes = sorted({axis % x.rank for axis in axes if x.rank and x.shape[axis] > 1})
    if not axes:
        return x
    if mode == "mean":
        return multiply(reduce("sum", x, axes), 1 / math.prod(x.shape[axis] for axis in axes))
    # The layer must leave an axis.
    sample = sample_shape(x.shape)
    sample = sample if len(axes) < len(sample) else (1, *sample)
    own = [axis + len(sample) - x.rank for axis in axes]
    stored = tuple(extent for axis, extent in enumerate(sample) if axis not in own)
    shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(x.shape))
    return Tensor(layers.MultiDimReduction(x.at(sample), mode=mode, axes=own), stored, shape)


def softmax(x: Tensor, axis: int) -> Tensor:
    sample, own = sample_axis(x, axis)
    return Tensor(
        layers.ChannelwiseSoftmax(x.at(sample), dim=own, single_dim_mode=True), sample, x.shape
    )


def _times_weights(x: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
    """`matrix` is all of some weights, with the inputs along its rows."""
    inputs, outputs = matrix.shape
    rows = math.prod(x.shape[:-1])
    has_bias = bias is not None and bias.weights is not None and bias.shape == (outputs,)
    weights = [one.weights for one in (matrix, bias if has_bias else None) if one and one.weights]
    shape = (*x.shape[:-1], outputs)
    layer: Layer
    if rows == 1:
        # It takes a sample of any shape, so a split one need not be flattened.
        layer = layers.FullyConnected(
            x.layer,
            weights=weights,
            num_neurons=outputs,
            has_bias=has_bias,
            transpose=not matrix.is_transposed,
        )
        y = Tensor(layer, (outputs,), shape)
    else:
        layer = layers.ChannelwiseFullyConnected(
            x.at((rows, inputs)),
            weights=weights,
            output_channel_dims=outputs,
            bias=has_bias,
            transpose=not matrix.is_transposed,
        )
        y = Tensor(layer, (rows, outputs), shape)
    return y if has_bias else add(y, bias)


def matmul(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """With NumPy's rules for vectors and stacks."""
    if b.weights is not None and b.rank == 2:
        return _times_weights(a, b, bias)
    left = a.viewed((1, *a.shape)) if a.rank == 1 else a
    right = b.viewed((*b.shape, 1)) if b.rank == 1 else b
    stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    count = math.prod(stack)
    parents = [expand(x, stack + x.shape[-2:]).at((count, *x.shape[-2:])) for x in (left, right)]
    rows, columns = left.shape[-2], right.shape[-1]
    shape = stack + ((rows,) if a.rank > 1 else ()) + ((columns,) if b.rank > 1 else ())
    return add(Tensor(layers.MatMul(parents), (count, rows, columns), shape), bias)


def along(x: Tensor, axis: int, matrix: Tensor) -> Tensor:
    """A linear map of one axis, whose entries count the matrix's rows."""
    return swap(matmul(swap(x, axis, -1), matrix), axis, -1)


def take(x: Tensor, axis: int, indices: Tensor) -> Tensor:
    """The entries along an axis that a vector names."""
    count = math.prod(indices.shape)
    sample, own = sample_axis(x, axis)
    layer = layers.Gather(x.at(sample), indices.at((count,)), axis=own)
    return Tensor(layer, with_extent(sample, own, count), with_extent(x.shape, axis, count))
