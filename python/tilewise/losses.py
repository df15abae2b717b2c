"""Losses and metrics. Each gives a number for each sample, and a mini-batch has their mean.

Those for classes take logits. Their targets are class numbers, or else have the output's shape.
"""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tilewise import layers, nn
from tilewise.comparison import Comparison, classes_first, counted
from tilewise.graph import Layer, Shape

type Rule = Callable[[Comparison], Layer]
# A name, a function from the output's and the target's layers to a layer, or a PyTorch loss.
type Loss = str | Callable[[Layer, Layer], Layer]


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
    logits, _ = classes_first(pair.output, pair.shape)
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


def _imported(loss: Any, pair: Comparison) -> Layer:
    from tilewise.pytorch.losses import import_loss

    return import_loss(loss, pair)


def apply(loss: Loss, pair: Comparison, table: Mapping[str, Rule]) -> Layer:
    if isinstance(loss, str):
        if loss not in table:
            raise ValueError(
                f"there is no {'loss' if table is LOSSES else 'metric'} {loss!r}. "
                f"Use one of {', '.join(table)}, or a function."
            )
        return table[loss](pair)
    torch = sys.modules.get("torch")
    if torch and isinstance(loss, torch.nn.Module):
        return _imported(loss, pair)
    try:
        result = loss(pair.output, pair.target)
    except (TypeError, AttributeError) as error:
        # It may be a function of PyTorch's tensors instead.
        if not torch:
            raise
        try:
            return _imported(loss, pair)
        except ValueError as refusal:
            raise error from refusal
    if not isinstance(result, Layer):
        raise TypeError(f"a loss must return a Layer, and not {type(result).__name__}.")
    return result
