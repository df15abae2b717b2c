"""What tracing records: ATen operations without mutation, which PyTorch can also replay."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from tilewise.pytorch.devices import CPU, without_autocast

# Constants of up to this many entries are computed once. The engine computes larger ones.
MOST_FOLDED_ENTRIES = 1 << 18


class Untraceable(BaseException):
    """Says why a module's code has no graph. The module's own `except Exception` lets it pass."""

    def __init__(self, reason: str, is_fault: bool = False) -> None:
        super().__init__(reason)
        # PyTorch may well refuse the same call.
        self.is_fault = is_fault


# A full repr would follow every path through the graph.
@dataclass(eq=False, repr=False)
class Ref:
    """One version of a tensor: the result of a node, or else a source or a literal."""

    # On the meta device.
    meta: Any
    node: "Node | None" = None
    requires_grad: bool = False
    # Its shape follows symbolic sizes.
    is_symbolic: bool = False
    # Every call has the same entries.
    is_constant: bool = False
    # A constant that lowering takes as its entries.
    is_folded: bool = False
    entries: Any = None

    @property
    def dtype(self) -> Any:
        return self.meta.dtype


@dataclass(frozen=True)
class Formula:
    """A symbolic size: "extent" of a ref and an axis, or an operator of two."""

    kind: str
    operands: tuple[Any, ...]
    # Its value in the trace.
    hint: int


@dataclass(eq=False)
class Node:
    # An ATen overload, or a function that has a rule.
    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    has_rule: bool
    # The innermost module that was running.
    module: Any = None
    # The region of activation checkpointing, or 0.
    checkpoint: int = 0
    operands: list[Ref] = field(default_factory=list)
    results: list[Ref] = field(default_factory=list)
    # Without a rule, in a trace for a GPU: those of its operands and results that are on the CPU.
    on_host: frozenset[Ref] = frozenset()

    @property
    def name(self) -> str:
        return str(self.op.__name__).partition(".")[0]


def mapped(function: Callable[[Any], Any], argument: Any) -> Any:
    """Applies `function` to the leaves of nested lists, tuples and dictionaries."""
    if isinstance(argument, list | tuple):
        return (list if isinstance(argument, list) else tuple)(
            mapped(function, item) for item in argument
        )
    if isinstance(argument, dict):
        return {key: mapped(function, item) for key, item in argument.items()}
    return function(argument)


def leaves(argument: Any) -> Iterator[Any]:
    if isinstance(argument, list | tuple | dict):
        for item in argument.values() if isinstance(argument, dict) else argument:
            yield from leaves(item)
    else:
        yield argument


def refs_in(argument: Any) -> Iterator[Ref]:
    """Also those whose extents it reads."""
    for leaf in leaves(argument):
        if isinstance(leaf, Ref):
            yield leaf
        elif isinstance(leaf, Formula):
            yield from refs_in(leaf.operands)


def meta_like(tensor: Any) -> Any:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def literal(entries: Any) -> Ref:
    entries = entries.cpu() if entries.is_cuda else entries
    return Ref(meta_like(entries), is_constant=True, is_folded=True, entries=entries)


def is_small(meta: Any) -> bool:
    return bool(math.prod(meta.shape) <= MOST_FOLDED_ENTRIES)


def ancestors(refs: Iterable[Ref], follows: Callable[[Ref], bool] = lambda _: True) -> set[Ref]:
    """Those of `refs` and of all that they were computed from, along refs that `follows` takes."""
    found: set[Ref] = set()
    waiting = list(refs)
    while waiting:
        ref = waiting.pop()
        if ref not in found and follows(ref):
            found.add(ref)
            waiting += refs_in((ref.node.args, ref.node.kwargs)) if ref.node else ()
    return found


def run_node(
    node: Node, tensors: Mapping[Ref, Any], device: Any = CPU
) -> Iterator[tuple[Ref, Any]]:
    """Runs it in PyTorch. `device` is that of the trace, but constants are computed on the CPU."""

    def fetch(leaf: Any) -> Any:
        if isinstance(leaf, torch.device):
            return CPU if node.results[0] in node.on_host else device
        if not isinstance(leaf, Ref):
            return leaf
        x = tensors[leaf] if leaf in tensors else entries_of(leaf)
        return x if device is CPU else x.to(CPU if leaf in node.on_host else device)

    results = node.op(*mapped(fetch, node.args), **mapped(fetch, node.kwargs))
    return zip(node.results, (x for x in leaves(results) if x is not None), strict=True)


def entries_of(constant: Ref) -> Any:
    """Computes a constant. Only folded ones keep their entries."""
    tensors: dict[Ref, Any] = {}
    waiting = [constant]
    with torch.inference_mode(False), torch.no_grad(), without_autocast():
        while waiting:
            ref = waiting.pop()
            if ref.entries is not None or ref.node is None or ref in tensors:
                continue
            missing = [x for x in ref.node.operands if x.entries is None and x not in tensors]
            if missing:
                waiting += [ref, *missing]
                continue
            tensors.update(run_node(ref.node, tensors))
    for ref, tensor in tensors.items():
        ref.entries = tensor if ref.is_folded else None
    return tensors.get(constant, constant.entries)


@dataclass
class Tape:
    nodes: list[Node] = field(default_factory=list)
    # The outcomes of comparisons of symbolic sizes, as in (a, "<=", b).
    guards: dict[tuple[Any, str, Any], None] = field(default_factory=dict)

    def nodes_behind(self, refs: Iterable[Ref]) -> list[Node]:
        """In order, with those whose shapes the guards read, and without folded constants."""
        ends = [*refs, *refs_in(list(self.guards))]
        needed = {ref.node for ref in ancestors(ends, lambda ref: not ref.is_folded)}
        return [node for node in self.nodes if node in needed]
