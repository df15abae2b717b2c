"""Interpolation, padding by reflection and replication, and sampling on a grid."""

import functools
import itertools
import math
from typing import Any

import torch
from torch import Tensor

from tilewise import ops
from tilewise.ops import Value
from tilewise.pytorch.aten.indexing import take
from tilewise.pytorch.aten.products import has_floats
from tilewise.pytorch.registry import IN_PYTORCH, aten, decomposition, rule


def _scaled(extent: Any, factor: float) -> Any:
    numerator, denominator = factor.as_integer_ratio()
    return extent * numerator // denominator if denominator < 1024 else int(int(extent) * factor)


def _interpolate(kind: str, x: Value, shape: Any, *rest: Any) -> Any:
    by_corners, factors = (False, rest) if "nearest" in kind else (rest[0], rest[1:])
    # The overload `vec` has them as one list.
    if factors and isinstance(factors[0], list):
        factors = tuple(factors[0])
    if by_corners:
        kind = f"{kind}_by_corners"
    for axis, factor in itertools.zip_longest(range(2, x.rank), factors):
        extent = shape[axis - 2] if shape else _scaled(x.sizes[axis], factor)
        x = ops.resample(x, axis, kind, extent, factor=0 if by_corners else factor or 0)
    return x


for kind, names in {
    "nearest": "upsample_nearest1d upsample_nearest2d upsample_nearest3d",
    "nearest_exact": " ".join(f"_upsample_nearest_exact{count}d" for count in (1, 2, 3)),
    "linear": "upsample_linear1d upsample_bilinear2d upsample_trilinear3d",
    "cubic": "upsample_bicubic2d",
}.items():
    overloads = (getattr(aten, name) for name in names.split())
    rule(*overloads, accepts=has_floats)(functools.partial(_interpolate, kind))
for kind, op in {
    "antialiased_linear": aten._upsample_bilinear2d_aa,
    "antialiased_cubic": aten._upsample_bicubic2d_aa,
}.items():
    rule(op, accepts=lambda x, _shape, by_corners, *_: has_floats(x) and not by_corners)(
        functools.partial(_interpolate, kind)
    )


def _pad_from_inside(kind: str, x: Value, margins: list[Any]) -> Any:
    for i, (before, after) in enumerate(zip(margins[::2], margins[1::2], strict=True)):
        axis = x.rank - 1 - i
        extent = x.sizes[axis] + max(before, 0) + max(after, 0)
        x = ops.resample(x, axis, kind, extent, max(before, 0))
        if before < 0 or after < 0:
            x = ops.slice(x, axis, max(-before, 0), extent + min(after, 0))
    return x


for kind, name in {"reflect": "reflection", "replicate": "replication"}.items():
    overloads = (getattr(aten, f"{name}_pad{count}d") for count in (1, 2, 3))
    rule(*overloads, is_linear=True)(functools.partial(_pad_from_inside, kind))


def _brought_inside(at: Tensor, extent: Any, padding: int, by_corners: bool) -> Tensor:
    """The padding is 0 for zeros, 1 for the border and 2 for reflection."""
    if padding == 2 and (span := extent - 1 if by_corners else extent):
        edge = 0 if by_corners else -0.5
        distance = torch.where(at < edge, edge - at, at - edge)
        rest = distance.fmod(span)
        at = torch.where((distance / span).floor() % 2 == 0, rest, span - rest) + edge
    if padding:
        at = at.masked_fill(at <= 0, 0).masked_fill(at >= extent - 1, extent - 1)
    return at


def _cubic_weight(distance: Tensor, is_near: bool) -> Tensor:
    if is_near:
        return (1.25 * distance - 2.25) * distance * distance + 1
    return ((3.75 - 0.75 * distance) * distance - 6) * distance + 3


def _taps(at: Tensor, extent: Any, mode: int, padding: int, by_corners: bool) -> list[Any]:
    """Along one axis: each neighbour's positions, which are NaN outside, and its weights."""
    at = (at + 1) / 2 * (extent - 1) if by_corners else ((at + 1) * extent - 1) / 2
    at = at if mode == 2 else _brought_inside(at, extent, padding, by_corners)
    low = at.detach().floor()
    if mode == 0:
        pairs = [(low, low + 1 - at), (low + 1, at - low)]
    elif mode == 1:
        pairs = [(at.detach().round(), at * 0 + 1)]
    else:
        pairs = [
            (
                _brought_inside(low + i, extent, padding, by_corners),
                _cubic_weight(low + i - at if i > 0 else at - low - i, i in (0, 1)),
            )
            for i in range(-1, 3)
        ]
    return [(i.double().masked_fill((i < 0) | (i >= extent), math.nan), w) for i, w in pairs]


@decomposition(
    aten.grid_sampler_2d.default, aten.grid_sampler.default, aten.grid_sampler_3d.default
)
def _grid_sample(x: Tensor, grid: Tensor, mode: int, padding: int, by_corners: bool) -> Any:
    """The mode is 0 for linear, 1 for nearest and 2 for cubic."""
    if x.numel() == 0 or grid.numel() == 0:
        return IN_PYTORCH
    taps = [
        _taps(at.unsqueeze(1), extent, mode, padding, by_corners)
        for at, extent in zip(grid.flatten(1, -2).unbind(2)[::-1], x.shape[2:], strict=True)
    ]
    y: Any = 0
    for corner in itertools.product(*taps):
        flat, weight = corner[0]
        for (positions, factor), extent in zip(corner[1:], x.shape[3:], strict=True):
            flat, weight = flat * extent + positions, weight * factor
        y = y + take(x.flatten(2), flat.masked_fill(flat.isnan(), -1), 2) * weight
    return y.reshape(*x.shape[:2], *grid.shape[1:-1])


@decomposition(aten.affine_grid_generator.default)
def _affine_grid(matrices: Tensor, shape: list[Any], by_corners: bool) -> Tensor:
    count = len(shape) - 2
    columns = matrices.reshape(shape[0], *[1] * count, count, count + 1).unbind(-1)
    grid = columns[-1]
    for i, extent in enumerate(shape[:1:-1]):
        steps = torch.arange(extent, dtype=matrices.dtype) * 2 - (extent - 1)
        steps = steps / max(extent - 1 if by_corners else extent, 1)
        grid = grid + columns[i] * steps.reshape(-1, *[1] * (i + 1))
    return grid
