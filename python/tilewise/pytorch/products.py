"""Rules for matrix products, attention and normalization."""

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
    add,
    binary,
    matmul,
    multiply,
    reduce,
    swap,
    tensor,
    unary,
    where,
)

# Stands for minus infinity in attention, so that a row without any key stays finite.
MASKED = -1e30


@rule("matmul", "mm", "bmm")
def _matmul(call: Call, a: Any, b: Any) -> Tensor:
    return matmul(call.tensor(a), call.whole(b))


@rule("linear")
def _linear(call: Call, x: Any, weight: Any, bias: Any) -> Tensor:
    return matmul(call.tensor(x), swap(call.whole(weight), 0, -1), call.optional(bias))


@rule("addmm")
def _add_product(call: Call, bias: Any, a: Any, b: Any, beta: float, alpha: float) -> Tensor:
    if (alpha, beta) == (1, 1):
        return matmul(call.tensor(a), call.whole(b), call.tensor(bias))
    return add(multiply(_matmul(call, a, b), alpha), multiply(call.tensor(bias), beta))


@rule("scaled_dot_product_attention")
def _attention(
    call: Call,
    q: Any,
    k: Any,
    v: Any,
    mask: Any,
    drop: float,
    is_causal: bool,
    scale: float | None,
    shares_heads: bool,
) -> Tensor:
    queries, keys, values = map(call.tensor, (q, k, v))
    if shares_heads:
        heads = call.constant(np.arange(queries.shape[-3]) * keys.shape[-3] // queries.shape[-3])
        keys, values = (tensors.take(x, x.rank - 3, heads) for x in (keys, values))
    scale = 1 / math.sqrt(queries.shape[-1]) if scale is None else scale
    scores = matmul(multiply(queries, scale), swap(keys, -1, -2))
    has_keys: Tensor | None = None
    if is_causal:
        scores = add(scores, call.constant(np.triu(np.full(scores.shape[-2:], MASKED), 1)))
    elif mask is not None:
        given = call.tensor(mask)
        added = where(given, 0, -math.inf) if call.dtypes[3] == torch.bool else given
        scores = add(scores, where(binary("Less", added, MASKED), MASKED, added))
        has_keys = binary("Greater", reduce("max", added, [-1]), -math.inf)
    (shares,) = RULES["native_dropout"](call, tensors.softmax(scores, -1), drop, True)
    return multiply(matmul(shares, values), has_keys)


def _affine(call: Call, y: Tensor, scale: Any, bias: Any, shape: Sequence[int]) -> Tensor:
    scale, bias = (None if x is None else call.tensor(x).viewed(shape) for x in (scale, bias))
    return add(multiply(y, scale), bias)


def _per_channel(x: Tensor) -> tuple[int, ...]:
    return (x.shape[1], *[1] * (x.rank - 2))


def _learned(call: Call, scale: Any, bias: Any) -> dict[str, Any]:
    """The settings of a normalization layer, if that can take these as its weights."""
    if not (is_stored(scale) and is_stored(bias)):
        return {}
    return {
        "weights": call.weights(scale, bias),
        "scale": scale is not None,
        "bias": bias is not None,
    }


@rule("native_layer_norm")
def _layer_norm(
    call: Call, x: Tensor, shape: Sequence[int], scale: Any, bias: Any, epsilon: float
) -> tuple[Tensor]:
    sample, first = tensors.sample_axis(x, x.rank - len(shape))
    learned = _learned(call, scale, bias)
    y = Tensor(
        layers.LayerNorm(x.at(sample), start_dim=first, epsilon=epsilon, **learned), sample, x.shape
    )
    return (y if learned else _affine(call, y, scale, bias, shape),)


@rule("group_norm")
def _group_norm(
    call: Call, x: Tensor, groups: int, scale: Any, bias: Any, epsilon: float, *_: Any
) -> Tensor:
    learned = _learned(call, scale, bias)
    settings: dict[str, Any] = learned | {"epsilon": epsilon}
    source = call.images(x).natural
    is_instance = groups == x.shape[1]
    layer = (
        layers.InstanceNorm(source, **settings)
        if is_instance
        else layers.GroupNorm(source, num_groups=groups, **settings)
    )
    y = tensor(layer, x.shape)
    return y if learned else _affine(call, y, scale, bias, _per_channel(x))


@rule("_native_batch_norm_legit_no_training")
def _settled_batch_norm(
    call: Call,
    x: Tensor,
    scale: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    momentum: float,
    epsilon: float,
) -> Any:
    if isinstance(mean, Tensor) and mean.weights and mean.weights.name in call.shared.statistics:
        if call.is_training:
            raise Unsupported("it reads statistics that training also changes")
        return _batch_norm(call, x, scale, bias, mean, variance, True, momentum, epsilon)
    shape = _per_channel(x)
    gain = unary("Rsqrt", add(call.tensor(variance).viewed(shape), epsilon))
    centred = binary("Subtract", x, call.tensor(mean).viewed(shape))
    return (_affine(call, multiply(centred, gain), scale, bias, shape),)


@rule("_native_batch_norm_legit_functional")
def _batch_norm(
    call: Call,
    x: Tensor,
    scale: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    _uses_batch: bool,
    momentum: float,
    epsilon: float,
) -> Any:
    if call.batch_axes not in ([], [0]):
        raise Unsupported(MIXES_SAMPLES)
    # Rows that are folded into the batch become an axis of space.
    y = (
        x
        if x.shape[0] == 1
        else swap(x, 0, 1).viewed((1, x.shape[1], math.prod(x.shape) // x.shape[1]))
    )
    channels = x.shape[1]
    scale, bias = (
        np.full(channels, fill) if one is None else one for one, fill in ((scale, 1), (bias, 0))
    )
    weights = call.weights(scale, bias, mean, variance)
    call.shared.statistics.update(one.name for one in weights[2:])
    # To the layer, a setting of 0 means its default.
    decay, epsilon = (value or 1e-300 for value in (1 - momentum, epsilon))
    layer = layers.BatchNormalization(
        y.natural,
        weights=weights,
        decay=decay,
        epsilon=epsilon,
        no_bessel_correction=True,
        unbiased_running_variance=True,
        no_variance_floor=True,
    )
    y = tensor(layer, y.shape)
    if x.shape[0] > 1:
        y = swap(y.viewed((channels, x.shape[0], *x.shape[2:])), 0, 1)
    return y, None, None, mean, variance


@rule("_native_batch_norm_legit")
def _batch_norm_without_statistics(*_: Any) -> Tensor:
    raise Unsupported("it keeps no running statistics for evaluation")
