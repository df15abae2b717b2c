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
from tilewise.arrays import Array, Spec, show_batch
from tilewise.graph import Layer, Shape


@dataclass
class Comparison:
    """A model's output and its target, with the sample shape of each."""

    output: Layer
    shape: Shape
    given: Layer | None
    target_shape: Shape
    dtype: str
    # What the losses and metrics have made of the target so far.
    classes: int | None = None
    has_shares: bool = False
    # The values of frozen weights that they have made.
    constants: dict[str, Array] = field(default_factory=dict)

    @property
    def target(self) -> Layer:
        if self.given is None:
            raise ValueError("the data has no targets. Pass y, or a data set of (x, y) pairs.")
        return self.given

    @property
    def spec(self) -> Spec:
        return Spec(self.target_shape, self.dtype, self.classes, True, self.has_shares)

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
    def by_entry(self) -> tuple[Layer, Layer]:
        """The same, where each entry is a class of its own."""
        self.has_shares = True
        return self.alike

    @cached_property
    def by_class(self) -> tuple[Layer, Layer, Shape]:
        """Both with the classes first, and that shape. Class numbers have one channel."""
        target, shape, logits = self.target, self.shape, self.output
        if not shape or (shape[0] == 1 and (len(shape) == 1 or self.target_shape != shape[:-1])):
            raise ValueError(
                f"the model's output has the shape {show_batch(shape)}, and so one class. "
                'Use "binary_cross_entropy".'
            )
        if self.target_shape == shape:
            self.has_shares = True
            return logits, target, shape
        if self.target_shape not in (shape[1:], (1, *shape[1:])):
            if self.target_shape != shape[:-1]:
                raise self.mismatch(shape[1:], (1, *shape[1:]), shape[:-1], shape)
            logits, shape = _classes_first(logits, shape)
        self.classes = shape[0]
        return logits, layers.Reshape(target, dims=(1, *shape[1:])), shape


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


def _binary_cross_entropy(pair: Comparison) -> Layer:
    return layers.Reduction(layers.SigmoidBinaryCrossEntropy(*pair.by_entry), mode="mean")


def _dice(pair: Comparison) -> Layer:
    if pair.shape[:1] == (1,):
        logits, target = pair.by_entry
        return layers.DiceLoss(layers.Sigmoid(logits), target)
    logits, target, _ = pair.by_class
    return layers.DiceLoss(
        layers.Softmax(logits, softmax_mode="channel"), target, use_labels=bool(pair.classes)
    )


def _dice_cross_entropy(pair: Comparison) -> Layer:
    return _dice(pair) + (_binary_cross_entropy if pair.shape[:1] == (1,) else _cross_entropy)(pair)


def _next_token(pair: Comparison) -> Layer:
    tokens = pair.target
    if len(pair.shape) != 2 or pair.target_shape != pair.shape[:1]:
        raise pair.mismatch(pair.shape[:1])
    length, pair.classes = pair.shape
    # The last position has nothing to predict, and a label outside the classes counts for nothing.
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
    if pair.shape[:1] == (1,):
        logits, target = pair.by_entry
        return layers.Reduction(layers.BooleanAccuracy(layers.Sigmoid(logits), target), mode="mean")
    logits, target, shape = pair.by_class

    if not pair.classes:
        target = _best_class(target, shape)
    hits = layers.Equal(_best_class(logits, shape), target)
    counted = layers.GreaterEqualConstant(target, constant=0)
    return layers.SafeDivide(layers.Reduction(hits), layers.Reduction(counted))


LOSSES: Mapping[str, Rule] = {
    "cross_entropy": _cross_entropy,
    "binary_cross_entropy": _binary_cross_entropy,
    "dice": _dice,
    "dice_cross_entropy": _dice_cross_entropy,
    "next_token": _next_token,
    "mse": lambda pair: layers.MeanSquaredError(*pair.alike),
    "mae": lambda pair: layers.MeanAbsoluteError(*pair.alike),
}
METRICS: Mapping[str, Rule] = {**LOSSES, "accuracy": _accuracy}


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
