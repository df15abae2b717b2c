"""Losses and metrics. Each gives a number for each sample, and a mini-batch has their mean.

Those for classes take logits. Their targets are class numbers, or else have the output's shape.
"""

import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tilewise import layers, nn
from tilewise.arrays import IGNORED_LABEL, Array, Spec, show_batch
from tilewise.class_axis import ClassAxis
from tilewise.graph import Layer, Shape


@dataclass
class Comparison:
    """A model's output and its target, with the sample shape of each."""

    output: Layer
    shape: Shape
    given: Layer | None
    target_shape: Shape
    dtype: str
    # What the user has stated, and what the model's layers show.
    stated_axis: ClassAxis | None = None
    found_axis: ClassAxis | None = None
    may_hold_ignored: bool = False
    # A loss must then not depend on the whole mini-batch.
    may_run_in_parts: bool = False
    # What the losses and metrics have made of the target so far.
    classes: int | None = None
    has_shares: bool = False
    can_ignore: bool = True
    # The values of frozen weights that they have made.
    constants: dict[str, Array] = field(default_factory=dict)

    @property
    def target(self) -> Layer:
        if self.given is None:
            raise ValueError("the data has no targets. Pass y, or a data set of (x, y) pairs.")
        return self.given

    @property
    def spec(self) -> Spec:
        return Spec(self.target_shape, self.dtype, self.classes, self.can_ignore, self.has_shares)

    def mismatch(self, *wanted: Shape) -> ValueError:
        shapes = " or ".join(dict.fromkeys(map(show_batch, wanted)))
        return ValueError(
            f"y has the shape {show_batch(self.target_shape)}, but the model's output has "
            f"{show_batch(self.shape)}. This loss or metric takes {shapes}."
        )

    @cached_property
    def alike(self) -> tuple[Layer, Layer]:
        """Both in the output's shape. The target may lack axes of extent 1, or be flat."""
        target = self.target
        shapes = (
            [extent for extent in shape if extent > 1] for shape in (self.shape, self.target_shape)
        )
        if next(shapes) != next(shapes) and self.target_shape != (math.prod(self.shape),):
            raise self.mismatch(self.shape)
        return self.output, layers.Reshape(target, dims=self.shape or 1)

    @property
    def is_binary(self) -> bool:
        """Whether the output has one channel."""
        shape = self.shape
        if (self.stated_axis or self.found_axis) == "last" and shape[-1:] == (1,):
            return True
        # A sequence of one token has its classes last.
        is_token = len(shape) > 1 and shape[-1] > 1 and self.target_shape == shape[:-1]
        return shape[:1] == (1,) and self.stated_axis != "last" and not is_token

    @property
    def by_entry(self) -> tuple[Layer, Layer]:
        """The same, where each entry is a class of its own."""
        self.has_shares = True
        return self.alike

    @property
    def as_one_channel(self) -> tuple[Layer, Layer]:
        """The same for a binary output, with its one channel first and at least one more axis."""
        logits, target = self.by_entry
        if len(self.shape) > 1 and self.shape[0] == 1:
            return logits, target
        return layers.Reshape(logits, dims=(1, -1)), layers.Reshape(target, dims=(1, -1))

    @cached_property
    def is_labelled(self) -> Layer:
        """1 for a sample that has a label, and 0 for one whose labels are all ignored."""
        return layers.GreaterConstant(layers.Reduction(counted(self.target)), constant=0)

    def _class_axis(self) -> ClassAxis:
        shape, known = self.shape, self.stated_axis or self.found_axis
        if len(shape) == 1 or self.target_shape == shape:
            return "first" if len(shape) == 1 else known or "first"
        takes: dict[ClassAxis, list[Shape]] = {
            "first": [shape[1:], (1, *shape[1:])],
            "last": [shape[:-1], (*shape[:-1], 1)],
        }
        # Channels come first unless the user says otherwise, so layers that show them last only
        # decide between two shapes that fit.
        if self.stated_axis or known == "first":
            takes = {axis: shapes for axis, shapes in takes.items() if axis == known}
        fits = [axis for axis, shapes in takes.items() if self.target_shape in shapes]
        if not fits:
            raise self.mismatch(*(one for shapes in takes.values() for one in shapes), shape)
        if len(fits) == 1:
            return fits[0]
        if known is None:
            raise ValueError(
                f"the model's output has the shape {show_batch(shape)} and y has "
                f"{show_batch(self.target_shape)}, so the classes may be on a sample's first or "
                'last axis. Set model.class_axis to "first" or "last".'
            )
        return known

    @cached_property
    def by_class(self) -> tuple[Layer, Layer, Shape]:
        """Both with the classes first, and that shape. Class numbers have one channel."""
        target, shape, logits = self.target, self.shape, self.output
        if not shape or self.is_binary:
            raise ValueError(
                f"the model's output has the shape {show_batch(shape)}, and so one class. "
                'Use "binary_cross_entropy".'
            )
        if len(shape) == 1 and self.target_shape not in ((), (1,), shape):
            raise self.mismatch((), (1,), shape)
        has_shares = self.target_shape == shape
        if self._class_axis() == "last":
            target = _classes_first(target, shape)[0] if has_shares else target
            logits, shape = _classes_first(logits, shape)
        if has_shares:
            self.has_shares, self.can_ignore = True, False
            return logits, target, shape
        self.classes = shape[0]
        return logits, layers.Reshape(target, dims=(1, *shape[1:])), shape

    def label_checks(self, are_whole: bool) -> list[Layer]:
        """Layers that nothing reads, but whose labels the engine checks as it reads the data.

        With `are_whole`, that includes the 0 and 1 of a binary output.
        """
        classes = self.classes or (2 if are_whole and self.has_shares and self.can_ignore else 0)
        if not classes:
            return []
        size = math.prod(self.target_shape)
        return [
            layers.CrossEntropy(
                layers.Constant(value=1, num_neurons=(classes, size)),
                layers.Reshape(self.target, dims=(1, size)),
                use_labels=True,
            )
        ]


def counted(target: Layer) -> Layer:
    """1 where a label is not ignored, and else 0."""
    return layers.NotEqualConstant(target, constant=IGNORED_LABEL)


type Rule = Callable[[Comparison], Layer]
# A name, a function from the output's and the target's layers to a layer, or a PyTorch loss.
type Loss = str | Callable[[Layer, Layer], Layer]


def _classes_first(logits: Layer, shape: Shape) -> tuple[Layer, Shape]:
    last = len(shape) - 1
    return layers.TensorPermute(logits, axes=(last, *range(last))), (shape[last], *shape[:last])


def _cross_entropy(pair: Comparison) -> Layer:
    logits, target, _ = pair.by_class
    return layers.CrossEntropy(
        logits, target, use_labels=bool(pair.classes), from_logits=True, mean=True
    )


def _mean_over_labels(values: Layer, target: Layer, pair: Comparison) -> Layer:
    if not pair.may_hold_ignored:
        return layers.Reduction(values, mode="mean")
    counts = counted(target)
    total, count = layers.Reduction(values * counts), layers.Reduction(counts)
    return total / layers.MaxConstant(count, constant=1)


def _binary_cross_entropy(pair: Comparison) -> Layer:
    logits, target = pair.by_entry
    return _mean_over_labels(layers.SigmoidBinaryCrossEntropy(logits, target), target, pair)


def _dice(pair: Comparison) -> Layer:
    if pair.is_binary:
        logits, target = pair.as_one_channel
        return layers.DiceLoss(layers.Logistic(logits), target)
    logits, target, _ = pair.by_class
    return layers.DiceLoss(
        layers.Softmax(logits, softmax_mode="channel"), target, use_labels=bool(pair.classes)
    )


def _dice_cross_entropy(pair: Comparison) -> Layer:
    return _dice(pair) + (_binary_cross_entropy if pair.is_binary else _cross_entropy)(pair)


def _next_token(pair: Comparison) -> Layer:
    tokens = pair.target
    if len(pair.shape) != 2 or pair.target_shape != pair.shape[:1]:
        raise pair.mismatch(pair.shape[:1])
    if pair.stated_axis == "first":
        raise ValueError(
            '"next_token" takes the classes last, but the model\'s class_axis is "first".'
        )
    length, pair.classes = pair.shape
    # The last position has nothing to predict, and a constant outside the classes adds nothing.
    following = layers.Concatenation(
        nn.piece(tokens, 0, 1, length), layers.Constant(value=-1, num_neurons=1), axis=0
    )
    logits, _ = _classes_first(pair.output, pair.shape)
    return layers.CrossEntropy(
        logits,
        layers.Reshape(following, dims=(1, length)),
        use_labels=True,
        from_logits=True,
        mean=True,
    )


def _best_class(x: Layer, shape: Shape) -> Layer:
    """The number of the first greatest channel."""

    def greatest(some: Layer) -> Layer:
        reduced = layers.MultiDimReduction(
            layers.Reshape(some, dims=(1, *shape)), mode="max", axes=1
        )
        return layers.Reshape(reduced, dims=(1, *shape[1:]))

    classes = shape[0]
    countdown = nn.constant(np.arange(classes, 0, -1).reshape(-1, *[1] * len(shape[1:])))
    wins = layers.Equal(x, layers.Tessellate(greatest(x), dims=shape))
    return classes - greatest(wins * layers.Tessellate(countdown, dims=shape))


def _accuracy(pair: Comparison) -> Layer:
    """The share of positions at which the target's class has the greatest logit."""
    if pair.is_binary:
        logits, target = pair.by_entry
        hits: Layer = layers.BooleanAccuracy(layers.Sigmoid(logits), target)
        return _mean_over_labels(hits, target, pair)
    logits, target, shape = pair.by_class

    if not pair.classes:
        target = _best_class(target, shape)
    hits = layers.Equal(_best_class(logits, shape), target)
    counts = layers.GreaterEqualConstant(target, constant=0)
    return layers.SafeDivide(layers.Reduction(hits), layers.Reduction(counts))


def _dice_score(pair: Comparison) -> Layer:
    """Of the predicted classes, without the background."""
    if pair.is_binary:
        logits, target = pair.as_one_channel
        logits = layers.Concatenation(logits * 0, logits, axis=0)
        # Shares round to 0 or 1, and ignored labels stay.
        target, use_labels = layers.Round(target), True
    else:
        logits, target, _ = pair.by_class
        use_labels = bool(pair.classes)
    score = layers.DiceScore(logits, target, use_labels=use_labels, skip_background=True)
    return score * pair.is_labelled if pair.may_hold_ignored else score


LOSSES: Mapping[str, Rule] = {
    "cross_entropy": _cross_entropy,
    "binary_cross_entropy": _binary_cross_entropy,
    "dice": _dice,
    "dice_cross_entropy": _dice_cross_entropy,
    "next_token": _next_token,
    "mse": lambda pair: layers.MeanSquaredError(*pair.alike),
    "mae": lambda pair: layers.MeanAbsoluteError(*pair.alike),
}
METRICS: Mapping[str, Rule] = {**LOSSES, "accuracy": _accuracy, "dice_score": _dice_score}
# Those that are 0 for a sample whose labels are all ignored.
SKIPPING = tuple(name for name in METRICS if name not in ("mse", "mae"))


def apply(loss: Loss, pair: Comparison, table: Mapping[str, Rule]) -> Layer:
    if isinstance(loss, str):
        if loss not in table:
            raise ValueError(
                f"there is no {'loss' if table is LOSSES else 'metric'} {loss!r}. "
                f"Use one of {', '.join(table)}, or a function."
            )
        return table[loss](pair)
    if (torch := sys.modules.get("torch")) and isinstance(loss, torch.nn.Module):
        from tilewise.pytorch.losses import import_loss

        return import_loss(loss, pair)
    result = loss(pair.output, pair.target)
    if not isinstance(result, Layer):
        raise TypeError(f"a loss must return a Layer, and not {type(result).__name__}.")
    return result
