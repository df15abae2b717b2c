"""The losses whose decompositions in PyTorch would flatten the volume, or lose the gradient."""

from typing import Any

import torch
from torch import Tensor

from tilewise import ops
from tilewise.ops import Value
from tilewise.pytorch.aten.gradients import with_slopes
from tilewise.pytorch.aten.indexing import checked, take
from tilewise.pytorch.aten.shapes import along
from tilewise.pytorch.registry import aten, decomposition, rule, this_thread

NONE, MEAN, SUM = range(3)


@decomposition(aten.nll_loss_nd.default, aten.nll_loss.default, aten.nll_loss2d.default)
def _negative_log_likelihood(
    x: Tensor, labels: Tensor, weights: Any = None, reduction: int = MEAN, ignored: int = -100
) -> Tensor:
    axis = min(x.dim() - 1, 1)
    if this_thread.counts_all_labels and weights is None and (reduction, ignored) == (MEAN, -100):
        return -x.gather(axis, labels.unsqueeze(axis).long()).mean()
    classes = labels.unsqueeze(axis) if labels.dim() < x.dim() else labels
    counted = classes.long().masked_fill(classes == ignored, -1)
    if weights is None:
        factors = (counted >= 0).to(x.dtype)
    else:
        factors = take(weights.reshape(along(axis, x.dim())), counted, axis)
    losses = checked(-take(x, counted, axis) * factors, classes, 0, x.shape[axis], ignored)
    if reduction == NONE:
        return losses.squeeze(axis)
    if reduction == SUM:
        return losses.sum()
    # With no label to count, the mean is NaN, and its gradient 0.
    total = factors.sum()
    return (losses.sum() / total.masked_fill(total == 0, 1)) + torch.where(total == 0, torch.nan, 0)


@rule(aten.binary_cross_entropy.default, promotes="same")
def _binary_cross_entropy(
    p: Value, target: Value, weights: Any = None, reduction: int = MEAN, *, context: Any
) -> Any:
    of_one, of_zero = ops.max(ops.log(p), -100), ops.max(ops.log1p(-p), -100)
    slope = (p - target) / ops.max(p * (1 - p), 1e-12)
    y = with_slopes(
        (target - 1) * of_zero - target * of_one, (p, slope), (target, of_zero - of_one)
    )
    error = RuntimeError("all elements of input and target should be between 0 and 1")
    y = context.lowering.check(y, (p >= 0) & (p <= 1) & (target >= 0) & (target <= 1), error)
    y = y if weights is None else y * weights
    if reduction == NONE or not y.rank:
        return y
    return ops.reshape(
        (ops.reduce_sum if reduction == SUM else ops.reduce_mean)(y, range(y.rank)), []
    )
