"""PyTorch's operations on the last axes of a sample of any rank. The caller gives its shape."""

from collections.abc import Sequence

from tilewise import layers
from tilewise.graph import Layer, Shape, Weights
from tilewise.settings import Several


def _shaped(y: Layer, dims: Shape, return_dims: bool) -> Layer | tuple[Layer, Shape]:
    y = layers.Reshape(y, dims=dims)
    return (y, dims) if return_dims else y


def PytorchMatmul(
    x: Layer, x_shape: Sequence[int], y: Layer, y_shape: Sequence[int], return_dims: bool = False
) -> Layer | tuple[Layer, Shape]:
    if tuple(x_shape[:-2]) != tuple(y_shape[:-2]):
        raise ValueError(
            f"PytorchMatmul does not broadcast, so it cannot multiply {x_shape} by {y_shape}."
        )
    product = layers.MatMul(
        layers.Reshape(x, dims=(-1, *x_shape[-2:])), layers.Reshape(y, dims=(-1, *y_shape[-2:]))
    )
    return _shaped(product, (*x_shape[:-1], y_shape[-1]), return_dims)


def PytorchLinear(
    x: Layer,
    input_shape: Sequence[int],
    hidden_size: int,
    weights: Several[Weights] = (),
    name: str = "",
    return_dims: bool = False,
) -> Layer | tuple[Layer, Shape]:
    rows = layers.Reshape(x, dims=(-1, input_shape[-1]))
    y = layers.ChannelwiseFullyConnected(
        rows, weights=weights, output_channel_dims=hidden_size, name=name
    )
    return _shaped(y, (*input_shape[:-1], hidden_size), return_dims)


def PytorchLayerNorm(
    x: Layer,
    epsilon: float,
    input_shape: Sequence[int],
    weights: Several[Weights] = (),
    name: str = "",
) -> Layer:
    """One weights object has the scales and the biases, as its two columns."""
    rows = layers.LayerNorm(
        layers.Reshape(x, dims=(-1, input_shape[-1])), epsilon=epsilon, start_dim=-1
    )
    columns = layers.ChannelwiseScaleBias(layers.TensorPermute(rows, axes=(1, 0)), weights=weights)
    return layers.Reshape(layers.TensorPermute(columns, axes=(1, 0)), dims=input_shape, name=name)
