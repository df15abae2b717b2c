"""Runs a trace: stages in the engine, and between them the operations that have no rule."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilewise.pytorch.devices import CPU, is_adoptable, without_autocast
from tilewise.pytorch.guards import Guard
from tilewise.pytorch.ranks import Ranks
from tilewise.pytorch.stages import Stage, is_native
from tilewise.pytorch.tape import Node, ancestors, entries_of, run_node
from tilewise.pytorch.tracing import Trace


class Program:
    def __init__(self, trace: Trace, ranks: Ranks, notify: Callable[[str], None]) -> None:
        self.guard = Guard(trace.watch, list(trace.captured.values()))
        self._inputs, self._captured = trace.inputs, list(trace.captured)
        self._device, self._on_host = trace.device, trace.on_host
        adoptable = {ref for ref, x in trace.captured.items() if is_adoptable(x, trace.device)}
        self._bound: list[Any] | None = None
        self._output, self._assignments = trace.output, trace.assignments
        shown = [*trace.output.refs, *(ref for one in trace.assignments for ref in one.value.refs)]
        nodes = trace.tape.nodes_behind([*shown, *trace.writes.values()])
        self.left_to_pytorch = [node for node in nodes if not node.has_rule]

        # The engine updates statistics in their own memory. Whatever else is written to gets
        # copied before, since a backward pass may need its old entries, and is filled in after.
        behind = ancestors(shown) if not self.left_to_pytorch else set(trace.captured)
        updates = {
            ref: new
            for ref, new in trace.writes.items()
            if ref in adoptable and ref not in behind and is_native(ref.meta)
        }
        self._writes = {ref: new for ref, new in trace.writes.items() if ref not in updates}
        wanted = [*shown, *self._writes.values()]
        if updates and updates.keys() & ancestors(wanted):
            updates, self._writes, wanted = {}, trace.writes, [*shown, *trace.writes.values()]
        self._shown = [] if trace.device is CPU else list(dict.fromkeys(shown))
        self._constants = [ref for ref in dict.fromkeys(wanted) if ref.is_folded]

        state = adoptable - self._writes.keys()
        groups = [list(group) for _, group in itertools.groupby(nodes, lambda one: one.has_rule)]
        groups = groups or [[]] * bool(updates)
        self._steps: list[Stage | Node] = []
        for place, group in enumerate(groups):
            if group and not group[0].has_rule:
                self._steps += group
                continue
            later = (ref for one in groups[place + 1 :] for node in one for ref in node.operands)
            needed = {*wanted, *later}
            outputs = [ref for node in group for ref in node.results if ref in needed]
            self._steps.append(Stage(ranks, group, trace.inputs, outputs, state, updates, notify))
        # The captured tensors that are needed other than as the engine's variables.
        needs = (one.inputs if isinstance(one, Stage) else one.operands for one in self._steps)
        self._passed = trace.captured.keys() & {*wanted, *self._writes, *itertools.chain(*needs)}

    @property
    def stages(self) -> list[Stage]:
        return [step for step in self._steps if isinstance(step, Stage)]

    def _bind(self, captured: list[Any]) -> None:
        state = dict(zip(self._captured, captured, strict=True))
        for stage in self.stages:
            stage.bind(state)
        self._state, self._bound = {ref: state[ref] for ref in self._passed}, captured

    def run(self, inputs: Sequence[Any]) -> Any:
        """Returns what the traced code would."""
        if self._bound is not self.guard.tensors:
            self._bind(self.guard.tensors)
        tensors = dict(zip(self._inputs, inputs, strict=True)) | self._state
        targets = {ref: tensors[ref] for ref in self._writes}
        tensors.update({ref: x.clone() for ref, x in targets.items()})
        for step in self._steps:
            if isinstance(step, Stage):
                step.run(tensors)
            else:
                with without_autocast():
                    tensors.update(run_node(step, tensors, self._device))
        tensors.update({ref: entries_of(ref).clone() for ref in self._constants})
        for ref, new in self._writes.items():
            target = tensors[ref] = targets[ref]
            keeps_history = new.requires_grad and not (target.is_leaf and target.requires_grad)
            with torch.set_grad_enabled(keeps_history):
                target.copy_(tensors[new])
        for ref in self._shown:
            if ref.node is not None or ref.is_constant:
                tensors[ref] = tensors[ref].to(CPU if ref in self._on_host else self._device)
        for container, key, value, _ in self._assignments:
            container[key] = value.build(tensors)
        return self._output.build(tensors)
