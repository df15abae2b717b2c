"""The tables of rules and decompositions, which the modules of `aten/` fill."""

import functools
import inspect
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch

from tilewise.ops import Value

type Function = Callable[..., Any]
aten = torch.ops.aten

NARROW = (torch.float16, torch.bfloat16)
# The engine's type for each of PyTorch's, or for each part of a complex one.
ENGINE_TYPES = {
    getattr(torch, name): name
    for name in ("float32", "float64", "int64", "int32", "int16", "int8", "uint8", "bool")
} | {**dict.fromkeys(NARROW, "float32"), torch.complex64: "float32", torch.complex128: "float64"}

# What a decomposition returns for a call that PyTorch should run as it is.
IN_PYTORCH = object()


class Complex(NamedTuple):
    """A complex tensor, as a rule sees it."""

    re: Value
    im: Value


@dataclass(frozen=True)
class Rule:
    """Lowers an operation to the engine's builders."""

    lower: Function
    # Takes the traced arguments. None accepts all.
    accepts: Function | None
    # "same": tensors get the result's type first. "common": they get their promoted type.
    promotes: Literal["same", "common"] | None
    # It moves or adds entries, and so applies to each part of complex numbers.
    is_linear: bool

    @functools.cached_property
    def takes_context(self) -> bool:
        return "context" in inspect.signature(self.lower).parameters


RULES: dict[Any, Rule] = {}
# For calls that have a complex operand or result.
COMPLEX_RULES: dict[Any, Rule] = {}
DECOMPOSITIONS: dict[Any, Function] = {}
# For each view: gives the viewed tensor with new entries in the view's place.
WRITE_BACKS: dict[Any, Function] = {}


def find[T](table: dict[Any, T], op: Any) -> T | None:
    """An overload's own entry, or else that of all its overloads."""
    return table.get(op) or table.get(getattr(op, "overloadpacket", None))


def _registering(table: dict[Any, Any], keys: Any, entry: Function = lambda x: x) -> Function:
    def register(function: Function) -> Function:
        table.update(dict.fromkeys(keys, entry(function)))
        return function

    return register


def rule(
    *ops: Any,
    accepts: Function | None = None,
    promotes: Literal["same", "common"] | None = None,
    is_linear: bool = False,
    is_complex: bool = False,
) -> Callable[[Function], Function]:
    """The function takes the operation's arguments, with `Value`s for tensors.

    If it has a parameter `context`, that gets the `RuleContext`. Results are converted to the
    types that PyTorch gives them.
    """
    return _registering(
        COMPLEX_RULES if is_complex else RULES,
        [getattr(op, "__wrapped__", op) for op in ops],
        lambda lower: Rule(lower, accepts, promotes, is_linear),
    )


def decomposition(*ops: Any) -> Callable[[Function], Function]:
    """The function computes the operation from others, or returns `NotImplemented`."""
    return _registering(DECOMPOSITIONS, ops)


def write_back(*ops: Any) -> Callable[[Function], Function]:
    """The function takes the viewed tensor, the view's new entries and its other arguments."""
    return _registering(WRITE_BACKS, ops)


class _Thread(threading.local):
    tracer: Any = None
    # A mean of `nll_loss` then has a fixed divisor, and refuses the label that it would ignore.
    counts_all_labels = False


this_thread = _Thread()


def primitive(definition: Function) -> Function:
    """An operation that ATen lacks. It is one node of a tape, and needs a rule.

    The definition gives the results' shapes, and runs where PyTorch replays the tape.
    """

    @functools.wraps(definition)
    def call(*args: Any) -> Any:
        return this_thread.tracer.record(definition, args, {})

    return call


def rule_for(op: Any, dtypes: set[Any]) -> Rule | None:
    """`dtypes` are those of the call's operands and results."""
    if not dtypes <= ENGINE_TYPES.keys():
        return None
    found = find(RULES, op)
    if any(dtype.is_complex for dtype in dtypes):
        return find(COMPLEX_RULES, op) or (found if found and found.is_linear else None)
    return found
