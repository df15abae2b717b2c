"""Sizes that PyTorch's code computes with while tracing, and that a replay computes again.

`torch.SymInt` hands its arithmetic to a node. PyTorch's own nodes simplify with SymPy, which takes
most of the time of a trace. These just record a formula, and each comparison that is acted on.
"""

import operator
from collections.abc import Callable
from typing import Any, Self

import torch
import torch.fx.experimental.sym_node  # Gives SymInt its operators.

from tilewise.ops.graph import RELATIONS
from tilewise.pytorch.tape import Formula, Tape

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
}


def _arithmetic(kind: str) -> Callable[["SizeNode", "SizeNode"], "SizeNode"]:
    neutral = {"add": 0, "sub": 0, "mul": 1, "floordiv": 1}.get(kind)

    def method(self: "SizeNode", other: "SizeNode") -> "SizeNode":
        hint = OPERATORS[kind](self.hint, other.hint)
        if not isinstance(hint, int) or not (self.is_symbolic() or other.is_symbolic()):
            return self.wrap(OPERATORS[kind](self.pinned(), other.pinned()))
        if other.formula == neutral:
            return self
        if self.formula == neutral and kind in ("add", "mul"):
            return other
        return SizeNode(self.tape, hint, Formula(kind, (self.formula, other.formula), hint))

    return method


def _comparison(relation: str) -> Callable[["SizeNode", "SizeNode"], "SizeNode"]:
    test, opposite = RELATIONS[relation]

    def method(self: "SizeNode", other: "SizeNode") -> "SizeNode":
        a, b = self.formula, other.formula
        if not isinstance(self.hint + other.hint, int):
            a, b = self.pinned(), other.pinned()
        holds = test(self.hint, other.hint)
        # No tensor of a graph is empty, so that an extent is at least 1.
        is_extent = isinstance(a, Formula) and a.kind == "extent" and self.hint > 0
        is_settled = is_extent and isinstance(b, int) and b <= (relation in ("<", ">="))
        if a == b or is_settled or not (isinstance(a, Formula) or isinstance(b, Formula)):
            return self.wrap(holds)
        return SizeNode(self.tape, holds, guards=((a, relation if holds else opposite, b),))

    return method


def _on_numbers(function: Callable[..., Any]) -> Callable[..., "SizeNode"]:
    """An operator that no formula has. Its operands must keep their values."""
    return lambda self, *others: self.wrap(function(*(one.pinned() for one in (self, *others))))


def _logical(function: Callable[[bool, bool], bool], decisive: bool) -> Callable[..., "SizeNode"]:
    def method(self: "SizeNode", other: "SizeNode") -> "SizeNode":
        deciding = [one for one in (self, other) if one.hint == decisive]
        if deciding:
            return min(deciding, key=lambda one: len(one.guards))
        holds = function(self.hint, other.hint)
        return SizeNode(self.tape, holds, guards=self.guards + other.guards)

    return method


class SizeNode:
    """The node of a SymInt, SymBool or SymFloat. `hint` is its value in this trace."""

    shape_env = constant = None

    def __init__(
        self, tape: Tape, hint: Any, formula: Formula | None = None, guards: tuple[Any, ...] = ()
    ) -> None:
        self.tape, self.hint, self.formula = tape, hint, formula or hint
        # What must hold for a truth value to stay the same.
        self.guards = guards

    def wrap(self, number: Any) -> "SizeNode":
        return SizeNode(self.tape, number)

    def pinned(self, *_place: Any) -> Any:
        """The value, which every replay must then have."""
        self.tape.guards.update(dict.fromkeys(self.guards))
        if isinstance(self.formula, Formula):
            self.tape.guards[self.formula, "==", self.hint] = None
        return self.hint

    def is_symbolic(self) -> bool:
        return isinstance(self.formula, Formula) or bool(self.guards)

    def is_constant(self) -> bool:
        """Of PyTorch's own nodes for True and False."""
        return False

    def is_int(self) -> bool:
        return type(self.hint) is int

    def is_float(self) -> bool:
        return type(self.hint) is float

    def is_bool(self) -> bool:
        return type(self.hint) is bool

    def is_nested_int(self) -> bool:
        return False

    def has_hint(self) -> bool:
        return True

    def maybe_as_int(self) -> int | None:
        return None if self.is_symbolic() else self.hint

    def statically_known_true(self, *_place: Any) -> bool:
        return bool(self.hint) and not self.guards

    def clone(self) -> Self:
        return self

    def neg(self) -> "SizeNode":
        return self.wrap(0).sub(self)

    def sym_not(self) -> "SizeNode":
        return SizeNode(self.tape, not self.hint, guards=self.guards)

    def sym_max(self, other: "SizeNode") -> "SizeNode":
        return self if self.ge(other).pinned() else other

    def sym_min(self, other: "SizeNode") -> "SizeNode":
        return self if other.ge(self).pinned() else other

    def sym_ite(self, a: "SizeNode", b: "SizeNode") -> "SizeNode":
        return a if self.pinned() else b

    def is_contiguous(self, *_layout: Any) -> "SizeNode":
        """PyTorch's C++ sees a traced tensor as row-major."""
        return self.wrap(True)

    def is_channels_last_contiguous_2d(self, *_layout: Any) -> "SizeNode":
        return self.wrap(False)

    def __repr__(self) -> str:
        return str(self.hint)

    is_non_overlapping_and_dense = is_contiguous
    is_channels_last_contiguous_3d = is_channels_last_contiguous_2d
    is_channels_last_strides_2d = is_channels_last_strides_3d = is_channels_last_contiguous_2d
    wrap_int = wrap_float = wrap_bool = wrap
    guard_int = guard_bool = guard_float = int_ = bool_ = expect_true = pinned
    guard_or_false = guard_or_true = guard_size_oblivious = pinned
    add, sub, mul, floordiv, mod = map(_arithmetic, OPERATORS)
    int_floordiv = floordiv
    eq, ne, lt, le, gt, ge = map(_comparison, RELATIONS)
    and_ = sym_and = _logical(operator.and_, False)
    or_ = sym_or = _logical(operator.or_, True)
    sym_float = _on_numbers(float)
    truediv = int_truediv = float_truediv = _on_numbers(operator.truediv)
    pow = float_pow = pow_by_natural = _on_numbers(operator.pow)
    ceil, floor = _on_numbers(lambda x: -int(-x // 1)), _on_numbers(lambda x: int(x // 1))
    trunc = sym_int = _on_numbers(int)
    abs, round = _on_numbers(operator.abs), _on_numbers(round)
    str = _graph_repr = __repr__


def symbolic_size(tape: Tape, hint: int, kind: str, *operands: Any) -> Any:
    return torch.SymInt(SizeNode(tape, hint, Formula(kind, operands, hint)))


SYMBOLIC = (torch.SymInt, torch.SymBool, torch.SymFloat)
