"""Groups of layers with no learned weights, under LBANN's names."""

from collections.abc import Sequence

import numpy as np

from tilewise import layers, nn
from tilewise.graph import Layer, Shape


def Gelu(x: Layer) -> Layer:
    return x * (layers.Erf(x * 0.5**0.5) + 1) * 0.5


def Gelu_approx(x: Layer) -> Layer:
    """GELU with the tanh approximation."""
    return layers.Gelu(x)


def Silu(x: Layer) -> Layer:
    return x * layers.Sigmoid(x)


def Permute(
    x: Layer,
    dims: Sequence[int],
    axes: Sequence[int] | None = None,
    name: str = "",
    return_dims: bool = False,
) -> Layer | tuple[Layer, Shape]:
    """Permutes the axes, or reverses them if `axes` is None."""
    order = [axis % len(dims) for axis in (range(len(dims))[::-1] if axes is None else axes)]
    y = layers.TensorPermute(layers.Reshape(x, dims=dims), axes=order, name=name)
    return (y, tuple(dims[axis] for axis in order)) if return_dims else y


def Cumsum(x: Layer, dims: Sequence[int], axis: int = 0) -> Layer:
    if len(dims) != 2 or axis not in (0, 1):
        raise ValueError(
            f"Cumsum takes axis 0 or 1 of a matrix, and not axis {axis} of {tuple(dims)}."
        )
    lower = nn.constant(np.tri(dims[axis]))
    return layers.MatMul(x, lower, transpose_b=True) if axis else layers.MatMul(lower, x)


def _periodic(x: Layer, space: Shape, padding: int) -> Layer:
    return layers.Padding(
        layers.Reshape(x, dims=(-1, *space)), mode="circular", before=padding, after=padding
    )


def PeriodicPadding2D(x: Layer, height: int, width: int, padding: int = 1) -> Layer:
    return _periodic(x, (height, width), padding)


def PeriodicPadding3D(x: Layer, depth: int, height: int, width: int, padding: int = 1) -> Layer:
    return _periodic(x, (depth, height, width), padding)
