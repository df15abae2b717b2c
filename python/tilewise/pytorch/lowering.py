"""Lowers the nodes of a tape to the engine's builders."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from tilewise import ops
from tilewise.ops import Value
from tilewise.pytorch.registry import (
    ENGINE_TYPES,
    NARROW,
    RULES,
    Complex,
    Rule,
    aten,
    find,
    rule_for,
)
from tilewise.pytorch.symbolic import OPERATORS
from tilewise.pytorch.tape import Formula, Node, Ref, entries_of, leaves, mapped

type Lowered = Value | Complex


def engine_shape(meta: Any) -> list[int]:
    """A complex tensor enters and leaves a graph with a last axis for its two parts."""
    return [*meta.shape, 2] if meta.is_complex() else list(meta.shape)


def to_engine(tensor: Any) -> Any:
    if tensor.dtype is torch.float32 and tensor.is_contiguous() and not tensor.is_neg():
        return tensor
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return (tensor.float() if tensor.dtype in NARROW else tensor).resolve_neg().contiguous()


def from_engine(tensor: Any, dtype: Any) -> Any:
    return torch.view_as_complex(tensor).clone() if dtype.is_complex else tensor.to(dtype)


def split_parts(x: Value) -> Complex:
    last = x.rank - 1
    return Complex(*(ops.reshape(ops.slice(x, last, i, i + 1), x.sizes[:last]) for i in (0, 1)))


def joined_parts(z: Lowered) -> Value:
    if not isinstance(z, Complex):
        return z
    joined: Value = ops.concat([ops.reshape(x, [*x.sizes, 1]) for x in z], z.re.rank)
    return joined


def converted(x: Lowered, dtype: Any) -> Lowered:
    name = ENGINE_TYPES[dtype]
    if isinstance(x, Complex) and dtype is torch.bool:
        return (x.re != 0) | (x.im != 0)
    parts = [part if part.dtype == name else ops.convert(part, name) for part in _parts(x)]
    if not dtype.is_complex:
        return parts[0]
    return Complex(
        parts[0], parts[1] if parts[1:] else ops.full(parts[0].graph, 0, parts[0].sizes, name)
    )


def _parts(x: Lowered) -> list[Value]:
    return list(x) if isinstance(x, Complex) else [x]


def rounded(x: Value, dtype: Any) -> Value:
    """A narrow type is held in float32. Its gradient is rounded too, as in PyTorch."""
    y: Value = ops.round_to(x, str(dtype).removeprefix("torch."), True)
    return y


@dataclass
class RuleContext:
    """What a rule may need besides its arguments."""

    lowering: "Lowering"
    node: Node

    @property
    def graph(self) -> ops.Graph:
        return self.lowering.graph

    @property
    def dtype(self) -> str:
        """The engine's type for the first result."""
        return ENGINE_TYPES[self.node.results[0].dtype]


class Lowering:
    """Builds one graph. Subclasses say how tensors come in, and what a failed check does."""

    def __init__(self, graph: ops.Graph) -> None:
        self.graph = graph
        self.values: dict[Ref, Lowered] = {}
        # By the node that draws from it.
        self.streams: dict[Node, str] = {}
        self.added: set[Node] = set()
        # What rules have found or built, for later rules.
        self.remembered: dict[Any, Any] = {}

    def declare(self, ref: Ref) -> Value:
        """A tensor that no node of this graph computes, in the form that `to_engine` gives."""
        raise NotImplementedError

    def check(self, x: Value, is_valid: Value, error: Exception) -> Value:
        """`x`, which means nothing unless all of `is_valid` holds."""
        raise NotImplementedError

    @functools.cached_property
    def seed(self) -> Value:
        raise NotImplementedError

    def value(self, ref: Ref) -> Lowered:
        if ref not in self.values:
            number = _uniform_entry(ref)
            if number is not None:
                x = ops.full(self.graph, number, ref.meta.shape, ENGINE_TYPES[ref.dtype])
            else:
                x = self.declare(ref)
            self.values[ref] = split_parts(x) if ref.dtype.is_complex else x
        return self.values[ref]

    def size(self, formula: Any) -> Any:
        if not isinstance(formula, Formula):
            return formula
        if formula.kind == "extent":
            ref, axis = formula.operands
            return _parts(self.value(ref))[0].sizes[axis]
        return OPERATORS[formula.kind](*map(self.size, formula.operands))

    def add(self, node: Node) -> None:
        rule = rule_for(node.op, {ref.dtype for ref in node.operands + node.results})
        assert rule is not None
        dtype = _promoted_type(node, rule)
        self.added.add(node)

        def argument(leaf: Any) -> Any:
            if not isinstance(leaf, Ref):
                return self.size(leaf)
            if leaf.meta.numel() == 0:
                return None
            return self.value(leaf) if dtype is None else converted(self.value(leaf), dtype)

        # A Complex is a tuple, which `mapped` must not enter once it is an argument.
        def lower(pick: Callable[[Any], Any] = lambda x: x) -> list[Any]:
            args, kwargs = mapped(lambda leaf: pick(argument(leaf)), (node.args, node.kwargs))
            context = {"context": RuleContext(self, node)} if rule.takes_context else {}
            results = rule.lower(*args, **kwargs, **context)
            return list(results) if type(results) in (list, tuple) else [results]

        if rule is find(RULES, node.op) and node.results[0].dtype.is_complex:
            parts = (lower(lambda x, i=i: x[i] if isinstance(x, Complex) else x) for i in (0, 1))  # type: ignore[misc]
            results = [Complex(*pair) for pair in zip(*parts, strict=True)]
        else:
            results = lower()
        for ref, result in zip(node.results, results, strict=True):
            self.values[ref] = self._finished(node, rule, ref, result)

    def _finished(self, node: Node, rule: Rule, ref: Ref, result: Lowered) -> Lowered:
        result = converted(result, ref.dtype)
        for part in _parts(result):
            assert part.shape == ref.meta.shape, f"the rule of {node.name} gives {part.shape}"
        moves_entries = rule.is_linear and node.op is not aten.sum.dim_IntList
        if isinstance(result, Value) and ref.dtype in NARROW and not moves_entries:
            return rounded(result, ref.dtype)
        return result


def _uniform_entry(ref: Ref) -> Any:
    """The one number that fills a real constant, if there is one."""
    if not ref.is_folded or ref.dtype.is_complex:
        return None
    entries = entries_of(ref)
    first = entries[(0,) * entries.dim()]
    is_same = entries.isnan() if first.isnan() else entries == first
    return first.item() if is_same.all() else None


def _promoted_type(node: Node, rule: Rule) -> Any:
    if rule.promotes != "common":
        return rule.promotes and node.results[0].dtype
    pair = (
        leaf.meta if isinstance(leaf, Ref) else getattr(leaf, "hint", leaf)
        for leaf in leaves(node.args[:2])
    )
    return torch.result_type(*pair)
