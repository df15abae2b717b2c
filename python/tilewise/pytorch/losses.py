"""A PyTorch loss as layers. It is traced for one sample, and a mini-batch has the samples' mean."""

from collections.abc import Sequence
from typing import Any

import torch

from tilewise.arrays import show_batch
from tilewise.graph import Layer, Shape
from tilewise.imported import UnsupportedError
from tilewise.losses import Comparison
from tilewise.pytorch import tensors
from tilewise.pytorch.importing import lower
from tilewise.pytorch.lowering import Lowered, describe_problems
from tilewise.pytorch.rules import Shared
from tilewise.pytorch.tracing import Wrapper, trace

# The most entries along an axis of space that the trial of a loss has.
TRIAL_EXTENT = 12


def _require_mean_of_samples(loss: Any, pair: Comparison, dtypes: Sequence[Any]) -> None:
    """Tries it on two small, unlike samples."""
    generator = torch.Generator().manual_seed(0)
    space = max(len(pair.shape) - 1, 0)

    def small(shape: Shape) -> Shape:
        kept = max(len(shape) - space, 0)
        return (2, *shape[:kept], *(min(extent, TRIAL_EXTENT) for extent in shape[kept:]))

    output = torch.rand(small(pair.shape), generator=generator, dtype=dtypes[0])
    output[1] **= 4
    target = torch.rand(small(pair.target_shape), generator=generator)
    target[1] **= 4
    target = (target * pair.classes).floor() if pair.classes else target
    target = target.to(dtypes[1])
    with torch.no_grad():
        apart = sum(loss(output[i : i + 1], target[i : i + 1]) for i in (0, 1)) / 2
        together = loss(output, target)
    if together.numel() != 1 or not torch.allclose(together, apart, rtol=1e-5):
        raise UnsupportedError(
            f"{type(loss).__name__} of a mini-batch is not the mean over its samples. "
            "Use the reduction "
            '"mean", and no setting that pools samples or weighs them by class.'
        )


def import_loss(loss: Any, pair: Comparison) -> Layer:
    if any(parameter.requires_grad for parameter in loss.parameters()):
        raise UnsupportedError(
            f"{type(loss).__name__} has parameters to learn, which a loss cannot."
        )
    target, shapes = pair.target, [(1, *pair.shape), (1, *pair.target_shape)]
    has_class_numbers = pair.target_shape in (pair.shape[1:], (1, *pair.shape[1:])) and pair.shape[
        :1
    ] > (1,)
    if has_class_numbers:
        pair.classes = pair.shape[0]
    real = getattr(torch, pair.dtype)
    dtypes = (real, torch.int64 if has_class_numbers else real)
    try:
        _require_mean_of_samples(loss, pair, dtypes)
    except (AssertionError, RuntimeError, ValueError) as error:
        if isinstance(error, UnsupportedError):
            raise
        raise ValueError(
            f"y has the shape {show_batch(pair.target_shape)} and the model's output has "
            f"{show_batch(pair.shape)}, which {type(loss).__name__} refuses: {error}"
        ) from error

    wrapper = Wrapper(loss, None, None)
    program = trace(
        wrapper,
        [torch.empty(shape, dtype=dtype) for shape, dtype in zip(shapes, dtypes, strict=True)],
        False,
    )
    inputs = [
        Lowered(tensors.tensor(layer, shape))
        for layer, shape in zip((pair.output, target), shapes, strict=True)
    ]
    # Each imported loss or metric needs names of its own.
    shared = Shared(tensors.Constants(f"loss/{len(pair.output.children)}/"))
    result, problems = lower(wrapper, program, inputs, None, shared, True)
    if problems:
        raise UnsupportedError(describe_problems(problems))
    pair.constants |= shared.constants.values
    return result.at((1,))
