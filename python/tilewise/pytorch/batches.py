"""Follows the samples through a graph, and finds operations that would mix them.

The graph is traced for any batch size. What does not depend on the input or on weights is worked
out for two sizes, which shows whether each sample gets the same.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch

from tilewise.graph import Shape
from tilewise.pytorch.rules import MIXES_SAMPLES
from tilewise.pytorch.tensors import Unsupported

SIZES = (1, 3)


def shape_for(fake: Any, batch: int) -> Shape:
    def extent(size: Any) -> int:
        if isinstance(size, int):
            return size
        symbols = size.node.expr.free_symbols
        if not all(symbol.name.startswith("s") for symbol in symbols):
            raise Unsupported("its shape depends on the data")
        return int(size.node.expr.subs(dict.fromkeys(symbols, batch)))

    return tuple(map(extent, fake.shape))


def batch_axes(fake: Any) -> list[int]:
    small, large = (shape_for(fake, batch) for batch in SIZES)
    return [axis for axis, extent in enumerate(small) if extent != large[axis]]


def run_of_result(fake: Any, runs: Sequence[int | None], viewed: Any = None) -> int | None:
    """A tensor's batch axis may count more than samples, as after `view(-1, width)`. Its run is the
    number of neighbours along that axis that belong to one sample. None means that there is no such
    axis, or that all samples have the same.

    `runs` are the operands', and `viewed` is the operand if the result is a view of it.
    """
    known = {run for run in runs if run is not None}
    axes = batch_axes(fake)
    if not axes and not known:
        return None
    small, large = (shape_for(fake, batch) for batch in SIZES)
    if len(known) > 1 or len(axes) != 1 or large[axes[0]] != SIZES[1] * small[axes[0]]:
        raise Unsupported(MIXES_SAMPLES)
    extent = small[axes[0]]
    run = known.pop() if known else extent
    if viewed is not None and batch_axes(viewed):
        before = run * math.prod(shape_for(viewed, 1)[batch_axes(viewed)[0] + 1 :])
        run, rest = divmod(before, math.prod(small[axes[0] + 1 :]))
        run = 0 if rest else run
    if run == 0 or extent % run:
        raise Unsupported(MIXES_SAMPLES)
    return run


def run_of_constant(small: Any, large: Any) -> int | None:
    """From its values for the two batch sizes."""
    if not isinstance(small, torch.Tensor):
        if small != large:
            raise Unsupported("it computes with the size of the mini-batch")
        return None
    axes = [axis for axis, extent in enumerate(small.shape) if extent != large.shape[axis]]
    if small.numel() == 0 or (not axes and small.allclose(large, 0, 0, equal_nan=True)):
        return None
    if len(axes) == 1:
        is_tiled = torch.equal(large, torch.cat([small] * SIZES[1], axes[0]))
        is_interleaved = torch.equal(large, small.repeat_interleave(SIZES[1], axes[0]))
        if is_tiled and is_interleaved:
            return None
        if is_tiled or is_interleaved:
            return small.shape[axes[0]] if is_tiled else 1
    raise Unsupported("it depends on a sample's place in the mini-batch, or on its size")


def is_own_sample(small: Any, large: Any, rank: int) -> bool:
    """Whether these are indices, among ones of that rank, by which each sample picks itself."""
    return all(
        isinstance(indices, torch.Tensor)
        and indices.tolist() == torch.arange(size).reshape(-1, *[1] * (rank - 1)).tolist()
        for indices, size in zip((small, large), SIZES, strict=True)
    )
