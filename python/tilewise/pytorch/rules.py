"""The registry of rules, each of which turns one kind of operation into layers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from tilewise.arrays import Array
from tilewise.graph import Layer, Shape, Weights
from tilewise.pytorch.tensors import Constants, Operand, Tensor, Unsupported

MIXES_SAMPLES = "it works across the samples of a mini-batch"


@dataclass
class Shared:
    """What the graphs for training and for evaluation have in common."""

    constants: Constants
    # By name: the running statistics that batch normalization layers keep up.
    statistics: set[str] = field(default_factory=set)
    # Layers that evaluation replaces by another.
    idle: dict[Layer, Layer] = field(default_factory=dict)


@dataclass
class Call:
    """One operation. A rule gets this, and then PyTorch's arguments in the order of its schema.

    Those that depend on the input or on weights are `Tensor`s. Other tensors are PyTorch's own.
    """

    operation: Any
    shared: Shared
    is_training: bool
    # Of the first result, for one sample.
    shape: Shape
    dtype: Any
    # The axes of the first argument along which the samples lie.
    batch_axes: list[int]
    # Of each argument, where it is a tensor.
    dtypes: list[Any]

    def tensor(self, x: Any) -> Tensor:
        return x if isinstance(x, Tensor) else self.constant(x.detach().numpy())

    def constant(self, array: Array) -> Tensor:
        return self.shared.constants.compact(array)

    def operand(self, x: Any) -> Operand:
        """A number, where all entries are the same."""
        if isinstance(x, torch.Tensor) and (x == x.flatten()[0]).all():
            return float(x.flatten()[0])
        return self.tensor(x) if isinstance(x, torch.Tensor | Tensor) else float(x)

    def optional(self, x: Any) -> Tensor | None:
        return None if x is None else self.tensor(x)

    def whole(self, x: Any) -> Tensor:
        """As `tensor`, but a constant is all of some weights."""
        return x if isinstance(x, Tensor) else self.shared.constants.whole(np.asarray(x))

    def weights(self, *tensors: Any) -> list[Weights]:
        """For a layer's slots. Those that are None are left out."""
        found = [self.whole(x) for x in tensors if x is not None]
        if not all(map(is_stored, found)):
            raise Unsupported("its weights are computed, and not a parameter itself")
        return [x.weights for x in found if x.weights]

    def axis(self, x: Tensor, axis: int) -> int:
        """Counted from 0. It must not be the one along which the samples lie."""
        axis %= max(x.rank, 1)
        if axis in self.batch_axes:
            raise Unsupported(MIXES_SAMPLES)
        return axis

    def images(self, x: Any) -> Tensor:
        """For what takes a batch of channels with axes of space."""
        images = self.tensor(x)
        if self.batch_axes not in ([], [0]) or images.shape[0] != 1:
            raise Unsupported("its first axis is not the mini-batch alone")
        return images


def is_stored(x: Any) -> bool:
    """Whether an argument can fill a layer's slot for weights."""
    return not isinstance(x, Tensor) or (x.weights is not None and not x.is_transposed)


type Rule = Callable[..., Any]
# By the name of the operation, without its overload.
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register
