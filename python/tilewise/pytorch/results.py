"""What an imported module returns, and which of its weights each result trains."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from tilewise.class_axis import ClassAxis
from tilewise.errors import UnsupportedError
from tilewise.pytorch.registry import aten
from tilewise.pytorch.tape import Node, Ref
from tilewise.pytorch.trees import Tree


def pick_output(result: Any, choice: int | str | None) -> Any:
    """The first tensor of the result, or of its part `choice`."""
    if isinstance(result, Ref) and choice is None:
        return result
    try:
        if choice is not None and not isinstance(result, Ref):
            return pick_output(result[choice], None)
        parts = result.values() if isinstance(result, Mapping) else result
        return pick_output(next(part for part in parts if part is not None), choice)
    except (LookupError, TypeError, StopIteration, RecursionError):
        kind = "Tensor" if isinstance(result, Ref) else type(result).__name__
        has = f"the keys {list(result)}" if isinstance(result, Mapping) else f"a {kind}"
        raise ValueError(
            f"output is {choice!r}, but the module returns {has}, with no such tensor."
        ) from None


@dataclass
class Returned:
    """For one mode. The model's output comes first among `refs`."""

    refs: list[Ref]
    # The whole result, if it has other tensors and the user has picked none.
    whole: Tree | None
    # For each ref, the weights that get a gradient from it.
    reach: list[set[str]]


@dataclass
class Results:
    """Those of a module's stored graph, for samples of one size."""

    graph: str
    # By whether it is training, and then by the size of the mini-batch.
    returned: Any
    # Gives the results' shapes, for the same two arguments.
    shapes: Any
    batch_size: int

    @property
    def has_several(self) -> bool:
        modes = (self.returned(mode, self.batch_size) for mode in (True, False))
        return any(one and one.whole for one in modes)

    def train_for(self, used: set[int] | None, model: Any) -> list[str]:
        """Has a Model message train just the weights that a loss of those results reaches."""
        size = self.batch_size
        reach = self.returned(True, size).reach
        if used is None:
            shapes = [tuple(self.shapes(mode, size)[0][1:]) for mode in (True, False)]
            if shapes[0] != shapes[1]:
                raise UnsupportedError(
                    f"a sample's output has the shape {shapes[0]} in training, but {shapes[1]} in "
                    "evaluation. Pass a PyTorch loss that takes both."
                )
            if idle := sorted(set().union(*reach) - reach[0]):
                raise UnsupportedError(
                    f"the module returns several outputs, and this loss of the first would not "
                    f"train {idle[0]!r}. Pass a PyTorch loss that takes them all, or pick one with "
                    "from_torch(..., output=)."
                )
        trained = set().union(*(reach[place] for place in ({0} if used is None else used)))
        for weights in model.weights:
            if weights.name in trained:
                weights.ClearField("optimizer")
            else:
                weights.optimizer.no_optimizer.SetInParent()
        return sorted(trained)


def class_axis_of(nodes: list[Node], output: Ref, weights: set[Ref]) -> ClassAxis | None:
    """The axis of the output that has the last convolution's or linear layer's features."""
    features: dict[Ref, int] = {}
    of_weights = set(weights)
    for node in nodes:
        result = node.results[0]
        shape, rank = result.meta.shape, result.meta.dim()
        if node.operands and all(ref in of_weights for ref in node.operands):
            of_weights.add(result)
        elif node.op is aten.convolution.default:
            features[result] = 1
        elif node.op is aten.linear.default or (
            node.name in ("contract", "take") and any(ref in of_weights for ref in node.operands)
        ):
            features[result] = rank - 1
        else:
            found = {
                _moved(node, ref, features[ref], shape) for ref in node.operands if ref in features
            }
            if len(found) == 1 and (axis := found.pop()) is not None:
                features[result] = axis
    axis = features.get(output)
    return "first" if axis == 1 else "last" if axis == output.meta.dim() - 1 else None


def _moved(node: Node, operand: Ref, axis: int, shape: torch.Size) -> int | None:
    """Where an axis of an operand is in the node's result."""
    old = operand.meta.shape
    if node.op is aten.permute.default:
        return [one % len(old) for one in node.args[1]].index(axis)
    if node.op is aten.reshape.default or len(old) != len(shape):
        ends = {1: 1, len(old) - 1: len(shape) - 1}
        place = ends.get(axis)
        return place if place is not None and shape[place : place + 1] == (old[axis],) else None
    return axis if node.name != "contract" else None
