"""Batch, instance, group, layer, RMS and weight normalization."""

import math
from typing import Any, NoReturn

import torch
from torch import Tensor

from tilewise import ops
from tilewise.ops import Value
from tilewise.pytorch.aten.shapes import along
from tilewise.pytorch.registry import IN_PYTORCH, aten, decomposition, primitive, rule
from tilewise.pytorch.tape import Untraceable


@primitive
def normalize(
    x: Tensor, axes: list[int], epsilon: float, scale: Tensor | None, bias: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Also gives the mean and the biased variance. `scale` and `bias` do not vary along `axes`."""
    variance, mean = torch.var_mean(x, axes, correction=0, keepdim=True)
    if x.is_meta:
        return torch.empty_like(x), mean, variance
    return _affine((x - mean) * (variance + epsilon).rsqrt(), scale, bias), mean, variance


@rule(normalize)
def _normalize(x: Value, axes: list[int], epsilon: float, scale: Any, bias: Any) -> Any:
    return ops.normalize(x, axes, epsilon, scale, bias)


@primitive
def group_norm(
    x: Tensor, groups: int, epsilon: float, scale: Tensor | None, bias: Tensor | None
) -> Tensor:
    if x.is_meta:
        return torch.empty_like(x)
    return _affine(torch.group_norm(x, groups, eps=epsilon), scale, bias)


rule(group_norm)(lambda *args: ops.group_norm(*args))


def _affine(x: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
    if scale is not None and bias is not None:
        return torch.addcmul(bias, x, scale)
    x = x if scale is None else x * scale
    return x if bias is None else x + bias


def _widened(shape: Any, *tensors: Tensor | None) -> list[Any]:
    """Narrow types are normalized in float32."""
    wide = [x if x is None else x.to(torch.promote_types(x.dtype, torch.float32)) for x in tensors]
    return [x if x is None or shape is None else x.reshape(shape) for x in wide]


def _register_by_channel(op: Any, pools_samples: bool) -> None:
    @decomposition(op)
    def by_channel(x: Tensor, *args: Any) -> Any:
        running, (uses_own, momentum, epsilon) = args[2:4], args[4:7]
        if x.numel() == 0:
            return IN_PYTORCH
        (x,) = _widened(None, x)
        scale, bias, mean, variance = _widened(along(1, x.dim(), x.shape[1]), *args[:4])
        if not uses_own:
            gain = _affine((variance + epsilon).rsqrt(), scale, None)
            return _affine(x, gain, -(mean * gain) if bias is None else bias - mean * gain)
        axes = [0] * pools_samples + list(range(2, x.dim()))
        y, mean, variance = normalize(x, axes, epsilon, scale, bias)
        count = math.prod(x.shape[axis] for axis in axes)
        with torch.no_grad():
            for old, new in zip(running, (mean, variance), strict=True):
                if old is not None:
                    unbiased = new * count / (count - 1) if new is variance else new
                    pooled = unbiased if pools_samples else unbiased.mean(0)
                    old.copy_(old * (1 - momentum) + pooled.flatten() * momentum)
        return y


_register_by_channel(aten.batch_norm.default, True)
_register_by_channel(aten.instance_norm.default, False)


@decomposition(aten.group_norm.default)
def _group_norm(
    x: Tensor, groups: int, scale: Any = None, bias: Any = None, epsilon: float = 1e-5, *_cudnn: Any
) -> Any:
    if x.numel() == 0:
        return IN_PYTORCH
    return group_norm(
        *_widened(None, x), groups, epsilon, *_widened(along(1, x.dim()), scale, bias)
    )


@decomposition(aten.layer_norm.default)
def _layer_norm(
    x: Tensor, shape: list[Any], scale: Any = None, bias: Any = None, epsilon: float = 1e-5, *_: Any
) -> Any:
    if x.numel() == 0:
        return IN_PYTORCH
    x, scale, bias = _widened(None, x, scale, bias)
    axes = list(range(x.dim() - len(shape), x.dim()))
    return _affine(normalize(x, axes, epsilon, None, None)[0], scale, bias)


@decomposition(aten.rms_norm.default)
def _rms_norm(x: Tensor, shape: list[Any], scale: Any = None, epsilon: float | None = None) -> Any:
    if x.is_complex():
        return IN_PYTORCH
    x, scale = _widened(None, x, scale)
    squares = x.square().mean(list(range(-len(shape), 0)), True)
    epsilon = torch.finfo(x.dtype).eps if epsilon is None else epsilon
    return _affine(x * (squares + epsilon).rsqrt(), scale, None)


# Their decompositions in PyTorch would give the statistics a gradient.
decomposition(aten.native_layer_norm, aten.native_group_norm)(lambda *_: IN_PYTORCH)


@decomposition(aten.native_batch_norm, aten._native_batch_norm_legit)
def _native_batch_norm(*_args: Any) -> NoReturn:
    raise Untraceable("it calls native_batch_norm, which writes to its arguments")


@decomposition(aten._weight_norm.default)
def _weight_norm(direction: Tensor, length: Tensor, axis: int = 0) -> Tensor:
    others = [other for other in range(direction.dim()) if other != axis]
    norm = torch.linalg.vector_norm(direction, 2, others, True) if others else direction.abs()
    return direction * (length / norm)
