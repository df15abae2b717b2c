"""Lowers an exported program, with a module's state dict as its weights."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind

from tilewise.errors import UnsupportedError
from tilewise.graph import Weights
from tilewise.pytorch import batches, tensors
from tilewise.pytorch.lowering import (
    Known,
    Lowered,
    Lowering,
    Problem,
    name_of,
    plain_name,
)
from tilewise.pytorch.rules import Shared
from tilewise.pytorch.tensors import Tensor
from tilewise.pytorch.tracing import ROOT, Wrapper
from tilewise.state_dict import Entry


def type_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


class State:
    """A module's state dict, and the weights that stand for it. Tied entries share theirs."""

    def __init__(self, module: Any) -> None:
        self.tensors = module.state_dict(keep_vars=True)
        self.entries: dict[str, Entry] = {}
        self._by_identity: dict[int, Entry] = {}
        self._weights: dict[str, Weights] = {}
        self._read: set[str] = set()
        for key, values in self.tensors.items():
            if (
                not isinstance(values, torch.Tensor)
                or values.is_complex()
                or values.is_meta
                or torch.nn.parameter.is_lazy(values)
            ):
                raise UnsupportedError(
                    f"the state dict's {key!r} is not a tensor with real values."
                )
            new = Entry(plain_name(key), tuple(values.shape), type_name(values.dtype))
            entry = self.entries[key] = self._by_identity.setdefault(id(values), new)
            entry.is_fixed = not values.is_floating_point() or values.numel() == 0
            if not entry.is_fixed:
                self._weights[entry.weights] = tensors.given_weights(
                    entry.weights, values.requires_grad
                )

    def entry_of(self, values: Any) -> Entry | None:
        return self._by_identity.get(id(values))

    def settle(self) -> None:
        """Once all graphs are lowered: counters, and what no graph reads, are free to change."""
        for entry in self.entries.values():
            entry.is_fixed &= (
                entry.weights in self._read and not entry.rate and 0 not in entry.shape
            )

    def source_of(self, values: Any, is_read: bool) -> Known | Lowered:
        entry = self.entry_of(values)
        if entry is not None and is_read:
            self._read.add(entry.weights)
        if entry is None or entry.is_fixed:
            return Known((values.detach().cpu(),) * len(batches.SIZES))
        return Lowered(tensors.of_weights(self._weights[entry.weights], entry.shape))


def _attribute(wrapper: Wrapper, program: Any, target: str) -> Any:
    owner, _, name = target.rpartition(".")
    found = getattr(wrapper.get_submodule(owner), name, None) if target.startswith(ROOT) else None
    return found if isinstance(found, torch.Tensor) else program.constants[target]


def lower(
    wrapper: Wrapper,
    program: Any,
    inputs: Sequence[Lowered],
    state: State | None,
    shared: Shared,
    is_training: bool,
) -> tuple[Tensor, list[Problem]]:
    """The graph's output. Without a `state`, the module's tensors are constants."""
    signature, given = program.graph_signature, iter(inputs)
    sources: dict[str, Known | Lowered] = {}
    read = {node.name for node in program.graph.find_nodes(op="placeholder") if node.users}
    for spec in signature.input_specs:
        if spec.kind == InputKind.USER_INPUT:
            sources[spec.arg.name] = next(given)
        else:
            values = _attribute(wrapper, program, spec.target)
            sources[spec.arg.name] = (
                state.source_of(values, spec.arg.name in read)
                if state
                else Known((values.detach().cpu(),) * 2)
            )
    walk = Lowering(program, sources, shared, is_training)
    output = tensors.filled(0)
    for spec, node in zip(signature.output_specs, program.graph.output_node().args[0], strict=True):
        found = walk.values.get(node)
        if spec.kind == OutputKind.USER_OUTPUT:
            output = _checked_output(walk, node) or output
        elif spec.kind != OutputKind.USER_INPUT_MUTATION and found is not None:
            entry = state.entry_of(_attribute(wrapper, program, spec.target)) if state else None
            _note_change(walk, node, spec.target.removeprefix(f"{ROOT}."), entry)
    return output, walk.problems


def _checked_output(walk: Lowering, node: Any) -> Tensor | None:
    found = walk.values.get(node)
    if isinstance(found, Known):
        walk.complain(node, "the module's output depends on neither its input nor its weights")
    elif found is not None and batches.batch_axes(node.meta["val"]) not in ([], [0]):
        walk.complain(node, "the module's output does not have the samples along its first axis")
    return found.result if isinstance(found, Lowered) else None


def _note_change(walk: Lowering, node: Any, name: str, entry: Entry | None) -> None:
    """A graph may change batch norm's statistics, and count its steps."""
    if entry is not None and entry.weights in walk.shared.statistics and walk.is_training:
        return
    rate, source = 0, node
    while source.op != "placeholder" and name_of(source) == "add" and source.args[1:] == (1,):
        rate, source = rate + 1, source.args[0]
    is_counter = source.op == "placeholder" and all(name_of(user) == "add" for user in source.users)
    if entry is not None and entry.is_fixed and not entry.shape and is_counter and walk.is_training:
        entry.rate = rate
    else:
        walk.complain(node, f"it changes {name!r}")
