"""Rules for convolution, pooling, resizing and padding."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional

from tilewise import layers, nn
from tilewise.pytorch.rules import RULES, Call, is_stored, rule
from tilewise.pytorch.tensors import Tensor, Unsupported, add, along, multiply, reduce, tensor


def _per_axis(values: Sequence[int], x: Tensor) -> list[int]:
    return list(values) * (x.rank - 2 if len(values) == 1 else 1)


def _space(call: Call, x: Any) -> Tensor:
    """With as many axes of space as the operation's name says."""
    images = call.images(x)
    if images.rank != 2 + int(next(c for c in str(call.operation) if c.isdigit())):
        raise Unsupported("its input has no batch axis")
    return images


@rule("convolution")
def _convolution(
    call: Call,
    x: Any,
    kernel: Any,
    bias: Any,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    is_transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Tensor:
    own_bias = bias if is_stored(bias) else None
    settings = {
        "weights": call.weights(kernel, own_bias),
        "out_channels": call.shape[1],
        "kernel_size": tuple(kernel.shape[2:]),
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
        "groups": groups,
        "has_bias": own_bias is not None,
    } | ({"output_padding": output_padding} if is_transposed else {})
    kind: Any = layers.Deconvolution if is_transposed else layers.Convolution
    y = tensor(kind(call.images(x).natural, **settings), call.shape)
    return y if bias is own_bias else add(y, bias.viewed((call.shape[1], *[1] * (y.rank - 2))))


def _padded(x: Tensor, mode: str, before: Sequence[int], after: Sequence[int]) -> Tensor:
    if not any([*before, *after]):
        return x
    space = map(sum, zip(x.shape[2:], before, after, strict=True))
    return tensor(
        layers.Padding(x.natural, mode=mode, before=before, after=after), (*x.shape[:2], *space)
    )


@rule(*(f"{kind}_pad{axes}d" for kind in ("reflection", "replication") for axes in (1, 2, 3)))
def _pad(call: Call, x: Tensor, widths: Sequence[int]) -> Tensor:
    if min(widths) < 0:
        raise Unsupported("its padding is negative")
    mode = "reflect" if "reflection" in str(call.operation) else "replicate"
    return _padded(_space(call, x), mode, widths[::2][::-1], widths[1::2][::-1])


def _overhang(
    call: Call, x: Tensor, size: list[int], stride: list[int], padding: list[int]
) -> list[int]:
    """How far the last window of a `ceil_mode` reaches beyond the padding."""
    lines = zip(call.shape[2:], x.shape[2:], size, stride, padding, strict=True)
    return [
        max((out - 1) * step + window - extent - 2 * pad, 0)
        for out, extent, window, step, pad in lines
    ]


@rule("max_pool2d_with_indices", "max_pool3d_with_indices")
def _max_pool(
    call: Call,
    x: Tensor,
    size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    _ceil: bool,
) -> tuple[Tensor]:
    x = _space(call, x)
    if max(dilation) > 1:
        raise Unsupported("its windows are dilated")
    window = [_per_axis(values, x) for values in (size, stride or size, padding)]
    # Repeating the last entry changes no maximum.
    extra = _overhang(call, x, *window)
    x = _padded(x, "replicate", [0] * len(extra), extra)
    return (tensor(nn.pool(x.natural, "max", *window), call.shape),)


@rule("avg_pool2d", "avg_pool3d")
def _average_pool(
    call: Call,
    x: Tensor,
    size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Tensor:
    x = _space(call, x)
    window = [_per_axis(values, x) for values in (size, stride or size, padding)]
    if divisor and any(_overhang(call, x, *window)):
        raise Unsupported("it has both ceil_mode and divisor_override")
    if any(_overhang(call, x, *window)):
        return _by_matrices(
            call,
            x,
            lambda lines, i: functional.avg_pool1d(
                lines, window[0][i], window[1][i], window[2][i], ceil, counts_padding
            ),
        )
    y = tensor(
        nn.pool(x.natural, "average" if counts_padding or divisor else "average_no_pad", *window),
        call.shape,
    )
    return multiply(y, math.prod(window[0]) / divisor) if divisor else y


def _by_matrices(call: Call, x: Tensor, resize: Callable[[Any, int], Any]) -> Tensor:
    """Any resizing that is linear along each axis. PyTorch shows its effect on unit vectors."""
    for i, extent in enumerate(x.shape[2:]):
        matrix = resize(torch.eye(extent, dtype=torch.float64)[None], i)[0]
        x = along(x, 2 + i, call.whole(matrix))
    return x


@rule("_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def _adaptive_average_pool(call: Call, x: Tensor, size: Sequence[int]) -> Tensor:
    x = _space(call, x)
    if max(size) == 1:
        return reduce("mean", x, range(2, x.rank))
    if any(extent % count for extent, count in zip(x.shape[2:], size, strict=True)):
        return _by_matrices(
            call, x, lambda lines, i: functional.adaptive_avg_pool1d(lines, size[i])
        )
    return tensor(nn.pool(x.natural, "average", _ratios(x.shape, call.shape)), call.shape)


def _ratios(larger: Sequence[int], smaller: Sequence[int]) -> list[int]:
    return [a // b for a, b in zip(larger[2:], smaller[2:], strict=True)]


@rule("adaptive_max_pool2d", "adaptive_max_pool3d")
def _adaptive_max_pool(call: Call, x: Tensor, size: Sequence[int]) -> tuple[Tensor]:
    x = _space(call, x)
    if any(extent % count for extent, count in zip(x.shape[2:], size, strict=True)):
        raise Unsupported("its windows differ in size")
    return (tensor(nn.pool(x.natural, "max", _ratios(x.shape, call.shape)), call.shape),)


def _resizer(mode: str) -> Callable[..., Tensor]:
    def resize(call: Call, x: Tensor, _size: Any, *rest: Any) -> Tensor:
        x = _space(call, x)
        corners = None if mode.startswith("nearest") else rest[0]
        scales: Any = rest[corners is not None :]
        scales = scales[0] or [None] * 3 if call.operation._overloadname == "vec" else scales
        factors = _ratios(call.shape, x.shape)
        is_whole = all(
            extent * factor == out and scale in (None, factor)
            for extent, out, factor, scale in zip(
                x.shape[2:], call.shape[2:], factors, scales, strict=False
            )
        )
        if is_whole and mode != "bicubic":
            rule = "nearest" if corners is None else "linear"
            layer = layers.Upsample(
                x.natural,
                upsample_mode=rule,
                has_vectors=True,
                scale_factors=factors,
                align_corners=corners,
            )
            return tensor(layer, call.shape)

        def resize_lines(lines: Any, i: int) -> Any:
            size, scale = (None, (scales[i], 1.0)) if scales[i] else ((call.shape[2 + i], 1), None)
            return functional.interpolate(lines[..., None], size, scale, mode, corners)[..., 0]

        return _by_matrices(call, x, resize_lines)

    return resize


for _axes, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    RULES[f"upsample_nearest{_axes}d"] = _resizer("nearest")
    RULES[f"_upsample_nearest_exact{_axes}d"] = _resizer("nearest-exact")
    RULES[f"upsample_{_linear}{_axes}d"] = _resizer("bilinear")
RULES["upsample_bicubic2d"] = _resizer("bicubic")
