"""A PyTorch loss as layers. It is traced for one sample, and a mini-batch has the samples' mean."""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch

from tilewise import layers
from tilewise.arrays import IGNORED_LABEL, show_batch
from tilewise.comparison import Comparison, counted
from tilewise.errors import UnsupportedError
from tilewise.graph import Layer, Shape
from tilewise.pytorch import tensors
from tilewise.pytorch.lowering import Lowered, describe_problems
from tilewise.pytorch.programs import lower
from tilewise.pytorch.rules import Shared
from tilewise.pytorch.tracing import Wrapper, trace

# The most entries along an axis of space that the trial of a loss has.
TRIAL_EXTENT = 12


def _trial_batch(pair: Comparison, dtypes: Sequence[Any]) -> tuple[Any, Any]:
    """The output and the target of two small, unlike samples."""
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
    return output, target.to(dtypes[1])


def _is_mean_of_samples(
    loss: Any, output: Any, target: Any, counts: Sequence[int] = (1, 1)
) -> bool:
    """With each sample weighted by its count."""
    with torch.no_grad():
        parts = (n * loss(output[[i]], target[[i]]) for i, n in enumerate(counts) if n)
        apart = sum(parts) / sum(counts)
        together = loss(output, target)
    return bool(together.numel() == 1 and torch.allclose(together, apart, rtol=1e-5))


def _weighs_by_labels(loss: Any, output: Any, target: Any) -> bool | None:
    """Whether a sample counts by the labels that are not ignored. None if it cannot ignore any."""
    target = target.clone()
    first = target.view(2, -1)[0]
    first[: (len(first) + 1) // 2] = IGNORED_LABEL
    counts = (target != IGNORED_LABEL).view(2, -1).sum(1).tolist()
    with contextlib.suppress(AssertionError, IndexError, RuntimeError, ValueError):
        if _is_mean_of_samples(loss, output, target):
            return False
        if _is_mean_of_samples(loss, output, target, counts):
            return True
    return None


def _weighted_by_labels(value: Layer, target: Layer) -> Layer:
    """Its mean over the mini-batch is the mean over all labels that are not ignored."""
    count = layers.Reduction(counted(target))
    # A sample without labels has the value 0 / 0.
    total = layers.Select(count, value, value=0, epsilon=0.5, if_true=0) * count
    everywhere = layers.MaxConstant(layers.BatchwiseReduceSum(count), constant=1)
    return total * layers.MiniBatchSize() / everywhere


def _require_mean_of_samples(loss: Any, output: Any, target: Any) -> None:
    if not _is_mean_of_samples(loss, output, target):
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
        trial = _trial_batch(pair, dtypes)
        _require_mean_of_samples(loss, *trial)
    except (AssertionError, RuntimeError, ValueError) as error:
        if isinstance(error, UnsupportedError):
            raise
        raise ValueError(
            f"y has the shape {show_batch(pair.target_shape)} and the model's output has "
            f"{show_batch(pair.shape)}, which {type(loss).__name__} refuses: {error}"
        ) from error

    is_weighted = None
    if has_class_numbers and pair.may_hold_ignored:
        is_weighted = _weighs_by_labels(loss, *trial)
    if is_weighted and pair.may_run_in_parts:
        is_weighted = None
    pair.can_ignore &= is_weighted is not None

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
    value = result.at((1,))
    return _weighted_by_labels(value, target) if is_weighted else value
