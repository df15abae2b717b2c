"""The common layers, with the usual defaults. Each function returns one of `tilewise.layers`."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from tilewise import initializers, layers
from tilewise.graph import Layer, Weights
from tilewise.optimizers import Frozen
from tilewise.settings import Initializer, Several, listed


@dataclass(frozen=True)
class Scope:
    """Names weights, as in "encoder.conv.weight". Reusing a name shares the weights."""

    path: str = ""
    known: dict[str, Weights] = field(default_factory=dict)

    def __truediv__(self, part: str | int) -> "Scope":
        return Scope(f"{self.path}{part}.", self.known)

    def weights(self, name: str, start: Initializer | float, is_trained: bool = True) -> Weights:
        if not isinstance(start, Initializer):
            start = initializers.ConstantInitializer(value=start)
        name = self.path + name
        if name not in self.known:
            self.known[name] = Weights(
                start, None if is_trained else Frozen(), name, row_major=True
            )
        return self.known[name]


def _weight_and_bias(
    scope: Scope | None, bias: bool, start: Initializer | float | None = None
) -> list[Weights]:
    """Empty without a scope, so that the layer creates its own weights."""
    if scope is None:
        return []
    weight = scope.weights("weight", initializers.HeNormalInitializer() if start is None else start)
    return [weight, scope.weights("bias", 0)] if bias else [weight]


def samples() -> Layer:
    """The model's input."""
    return layers.Input(data_field="samples")


def constant(values: ArrayLike) -> Layer:
    """The same small array for each sample."""
    array = np.atleast_1d(np.asarray(values, float))
    weights = Weights(initializers.ValueInitializer(values_d=array), Frozen())
    return layers.WeightsLayer(weights=weights, dims=array.shape)


def conv(
    x: Layer,
    channels: int,
    kernel: Several[int] = 3,
    stride: Several[int] = 1,
    padding: Several[int] | None = None,
    *,
    groups: int = 1,
    bias: bool = True,
    scope: Scope | None = None,
) -> Layer:
    """Convolution over 1 to 3 spatial axes. The default padding is "same" for an odd kernel."""
    return layers.Convolution(
        x,
        weights=_weight_and_bias(scope, bias),
        out_channels=channels,
        kernel_size=kernel,
        stride=stride,
        padding=[size // 2 for size in listed(kernel)] if padding is None else padding,
        groups=groups,
        has_bias=bias,
    )


def deconv(
    x: Layer,
    channels: int,
    factor: Several[int] = 2,
    *,
    bias: bool = True,
    scope: Scope | None = None,
) -> Layer:
    """A transposed convolution that upsamples the spatial axes by `factor`."""
    return layers.Deconvolution(
        x,
        weights=_weight_and_bias(scope, bias),
        out_channels=channels,
        kernel_size=factor,
        stride=factor,
        has_bias=bias,
    )


def linear(x: Layer, features: int, *, bias: bool = True, scope: Scope | None = None) -> Layer:
    """A linear layer over the flattened sample."""
    return layers.FullyConnected(
        x, weights=_weight_and_bias(scope, bias), num_neurons=features, has_bias=bias
    )


def token_linear(
    x: Layer, features: int, *, bias: bool = True, scope: Scope | None = None
) -> Layer:
    """A linear layer applied to each token. With a scope, the weight's initial std is 0.02."""
    start = initializers.NormalInitializer(standard_deviation=0.02)
    return layers.ChannelwiseFullyConnected(
        x, weights=_weight_and_bias(scope, bias, start), output_channel_dims=features, bias=bias
    )


def batch_norm(x: Layer, *, scope: Scope | None = None) -> Layer:
    """Batch normalization with PyTorch's formulas."""
    weights = _weight_and_bias(scope, True, 1)
    if scope is not None:
        weights += [scope.weights("running_mean", 0, False), scope.weights("running_var", 1, False)]
    return layers.BatchNormalization(
        x,
        weights=weights,
        no_bessel_correction=True,
        unbiased_running_variance=True,
        no_variance_floor=True,
    )


def instance_norm(x: Layer, *, scope: Scope | None = None) -> Layer:
    return layers.InstanceNorm(x, weights=_weight_and_bias(scope, True, 1), scale=True, bias=True)


def layer_norm(x: Layer, *, scope: Scope | None = None) -> Layer:
    """Layer normalization over the last axis."""
    return layers.LayerNorm(
        x, weights=_weight_and_bias(scope, True, 1), start_dim=-1, scale=True, bias=True
    )


def pool(
    x: Layer,
    mode: str,
    size: Several[int] = 2,
    stride: Several[int] | None = None,
    padding: Several[int] = 0,
) -> Layer:
    """`mode` is "max", "average" or "average_no_pad". The default stride is the size."""
    return layers.Pooling(
        x,
        pool_mode=mode,
        has_vectors=True,
        pool_dims=size,
        pool_strides=size if stride is None else stride,
        pool_pads=padding,
    )


def dropout(x: Layer, probability: float) -> Layer:
    if not 0 <= probability <= 1:
        raise ValueError(f"the probability of dropout is {probability}. Use one from 0 to 1.")
    # The layer treats a keep_prob of 0 as unset.
    return layers.Dropout(x, keep_prob=1 - probability or 1e-30) if probability else x


def piece(x: Layer, axis: int, begin: int, end: int) -> Layer:
    """A slice along one of a sample's axes, which any number of layers may read."""
    return layers.Identity(layers.Slice(x, axis=axis, slice_points=(begin, end)))


def attention(
    queries: Layer,
    keys: Layer,
    values: Layer,
    width: int,
    heads: int,
    mask: Several[Layer] | None = None,
    drop: float = 0,
) -> Layer:
    """Multi-head scaled dot-product attention over sequences of `width` features.

    Each `mask` has shape (queries, keys) or (heads, queries, keys), and is added to the scores.
    """
    if width % heads:
        raise ValueError(f"{heads} heads cannot share {width} features equally.")

    def by_head(x: Layer) -> Layer:
        return layers.TensorPermute(
            layers.Reshape(x, dims=(-1, heads, width // heads)), axes=(1, 0, 2)
        )

    scaled = by_head(queries) / math.sqrt(width // heads)
    scores: Layer = layers.MatMul(scaled, by_head(keys), transpose_b=True)
    for one in listed(mask):
        scores = scores + layers.Tessellate(one, hint_layer=scores)
    shares = dropout(layers.ChannelwiseSoftmax(scores, dim=2, single_dim_mode=True), drop)
    mixed = layers.TensorPermute(layers.MatMul(shares, by_head(values)), axes=(1, 0, 2))
    return layers.Reshape(mixed, dims=(-1, width))


def causal_mask(length: int) -> Layer:
    """An additive mask for `attention`, so that no position attends to a later one."""
    places = constant(np.arange(length))
    rows, columns = (
        layers.Tessellate(layers.Reshape(places, dims=dims), dims=(length, length))
        for dims in ((length, 1), (1, length))
    )
    return layers.Greater(columns, rows) * -1e9
