"""Operations that change only the flow of gradients."""

from typing import Any

from torch import Tensor

from tilewise import ops
from tilewise.ops import Value
from tilewise.pytorch.registry import aten, primitive, rule, write_back


@rule(aten.detach.default, is_linear=True)
def _detach(x: Value) -> Any:
    return ops.stop_gradient(x)


@write_back(aten.detach.default)
def _write_to_detached(viewed: Tensor, new: Tensor) -> Tensor:
    return straight_through(new.detach(), viewed) if viewed.requires_grad else new.detach()


@primitive
def straight_through(x: Tensor, source: Tensor) -> Tensor:
    """The entries of `x`, whose gradient goes to `source`."""
    zeros = source - source.detach()
    return x.detach() + zeros.where(zeros == 0, 0)


@rule(straight_through, is_linear=True)
def _straight_through(x: Value, source: Value) -> Any:
    return ops.straight_through(x, source)


@primitive
def custom_gradient(y: Tensor, _inputs: list[Tensor], _dy: Tensor, _dx: list[Tensor]) -> Tensor:
    """As the builder of that name. PyTorch never replays a tape that has it."""
    return y.clone()


@rule(custom_gradient)
def _custom_gradient(y: Value, inputs: list[Value], dy: Value, dx: list[Value]) -> Any:
    return ops.custom_gradient(y, inputs, dy, dx)


def with_slopes(y: Value, *pairs: tuple[Value, Value]) -> Any:
    """An elementwise result, with the derivative by each of its operands."""
    terms = [x * ops.stop_gradient(slope) for x, slope in pairs]
    return ops.straight_through(y, ops.broadcast(sum(terms[1:], terms[0]), y.sizes))
