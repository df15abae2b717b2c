"""Traces a module into the layers of a model: a stored graph, and a part for each submodule."""

import collections
import contextlib
import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from tilewise import layers
from tilewise.arrays import Array, Spec
from tilewise.class_axis import ClassAxis
from tilewise.errors import UnsupportedError
from tilewise.graph import Layer, export_graph
from tilewise.network import datatype_of
from tilewise.pytorch.aten.indexing import range_of
from tilewise.pytorch.registry import aten, this_thread
from tilewise.pytorch.results import Results, Returned, class_axis_of, pick_output
from tilewise.pytorch.steady_state import trace_for_storing
from tilewise.pytorch.stored_graphs import StoredGraphs, example, plain_name
from tilewise.pytorch.tape import Node, Ref, ancestors
from tilewise.pytorch.tracing import Trace, TraceFailure
from tilewise.sources import Source, batch_sizes
from tilewise.state_dict import Entry

# The names of the first layer after the inputs, and of the last.
GRAPH, OUTPUT = "module/begin", "output"


class ModuleError(ValueError):
    """PyTorch itself would refuse the call."""


@contextlib.contextmanager
def _in_mode(module: Any, is_training: bool) -> Iterator[None]:
    """Parts that the user has put into evaluation, in a module that is training, stay there."""
    modes = {part: part.training for part in module.modules()}
    if module.training != is_training or not is_training:
        module.train(is_training)
    try:
        yield
    finally:
        for part, mode in modes.items():
            part.training = mode


def _copy_of_structure(module: Any) -> Any:
    """Shares the tensors. Later changes to the module's structure do not reach it."""
    tables = (
        table
        for part in module.modules()
        for table in (vars(part), part._parameters, part._buffers)
    )
    tensors = {id(x): x for table in tables for x in table.values() if torch.is_tensor(x)}
    return copy.deepcopy(module, tensors)


class _Labels:
    """A forward hook that notes each submodule's output."""

    is_unwatched = True

    def __init__(self, module: Any, taken: set[str]) -> None:
        self.paths = {part: plain_name(path) for path, part in module.named_modules() if path}
        self.taken = taken
        # By the identity of the tape.
        self.refs: dict[int, dict[str, Ref]] = {}

    def __call__(self, part: Any, _inputs: Any, output: Any) -> None:
        if torch.is_tensor(output) and output.is_floating_point():
            name, tracer = self.paths[part], this_thread.tracer
            refs = self.refs[id(tracer.tape)]
            while name in refs or name in self.taken:
                name += "_"
            refs[name] = tracer.read(tracer.slot_of(output))


class Importer:
    def __init__(
        self,
        module: Any,
        inputs: Mapping[str, Spec],
        keywords: list[str] | None,
        choice: int | str | None,
        dtype: str,
        entries: Mapping[int, Entry],
    ) -> None:
        """`entries` are those of the state dict, by the identity of their tensors."""
        self.inputs, self.keywords, self.choice, self.entries = inputs, keywords, choice, entries
        try:
            self.module = _copy_of_structure(module)
        except (TypeError, RuntimeError, copy.Error):
            self.module = module
        self.device = next((x.device for x in module.parameters()), torch.device("cpu"))
        names = {identity: entry.weights for identity, entry in entries.items()}
        self.graphs = StoredGraphs(GRAPH, dtype, len(inputs), names)
        self._returned: dict[bool, list[Returned]] = {True: [], False: []}
        self._labels: dict[bool, list[str]] = {}
        # How many vectors the embeddings have that read an input as it is.
        self.limits: dict[str, int] = {}
        self.class_axis: ClassAxis | None = None
        # One that the calls of both modes accept, for samples of the shapes last covered.
        self.batch_size = 0

    def _shapes(self, inputs: Mapping[str, Spec], size: int) -> list[tuple[int, ...]]:
        return [(size, *spec.shape) for spec in inputs.values()]

    def begin(self, size: int) -> None:
        """Covers mini-batches of that size and of one sample, or one of the two."""
        faults = []
        for count in (max(size, 2), 1):
            works = True
            for is_training in (True, False):
                try:
                    self._cover(self.inputs, count, is_training)
                except ModuleError as error:
                    faults.append(error)
                    works = False
            self.batch_size = self.batch_size or count * works
        if not self.batch_size:
            raise faults[0]

    def cover(
        self, inputs: Mapping[str, Spec], batch_size: int, sources: Sequence[Source], trains: bool
    ) -> bool:
        """Traces the module for whatever sizes the calls so far refuse. Returns whether it did."""
        before = sum(map(len, self.graphs.calls.values()))
        for is_training in {trains, False}:
            self._cover(inputs, self.batch_size, is_training)
        for source in sources:
            for size in batch_sizes(batch_size, [source]):
                # Of the sizes that a reader's last mini-batch may have, some may never come.
                may_not_come = source.count is None and size < batch_size
                with contextlib.suppress(*[ModuleError] * may_not_come):
                    self._cover(inputs, size, trains and source is sources[0])
        return sum(map(len, self.graphs.calls.values())) > before

    def _cover(self, inputs: Mapping[str, Spec], size: int, is_training: bool) -> int:
        shapes = self._shapes(inputs, size)
        if (place := self.graphs.find(shapes, is_training)) is not None:
            return place
        dtypes = (getattr(torch, spec.dtype) for spec in self.inputs.values())
        try:
            self._add([*map(example, shapes, dtypes)], is_training)
        except TraceFailure as failure:
            place_of = f" in {self._place(failure.module)}" if failure.module is not None else ""
            if failure.is_fault:
                shown = " and ".join(map(str, shapes))
                raise ModuleError(
                    f"the module cannot take a mini-batch of {shown}{place_of}: {failure.reason}"
                ) from None
            raise _unsupported(
                [f"the code{place_of or ' of the module'}: {failure.reason}"]
            ) from None
        return len(self.graphs.calls[is_training]) - 1

    def _place(self, part: Any) -> str:
        path = next((path for path, one in self.module.named_modules() if one is part), "")
        return f"{path or 'the module itself'} ({type(part).__name__})"

    def _trace(self, examples: list[Any], is_training: bool) -> tuple[Trace, dict[str, Ref]]:
        labels = _Labels(self.module, {GRAPH, OUTPUT, *map(plain_name, self.inputs)})

        def call(*tensors: Any) -> Any:
            labels.refs[id(this_thread.tracer.tape)] = {}
            if self.keywords:
                return self.module(**dict(zip(self.keywords, tensors, strict=True)))
            return self.module(*tensors)

        with contextlib.ExitStack() as stack:
            stack.enter_context(_in_mode(self.module, is_training))
            for part in labels.paths:
                stack.enter_context(part.register_forward_hook(labels))
            found = trace_for_storing(call, examples, self.module, self.device)
        return found, labels.refs[id(found.tape)]

    def _add(self, examples: list[Any], is_training: bool) -> None:
        found, labels = self._trace(examples, is_training)
        latest = {ref: found.writes.get(ref, ref) for ref in found.output.refs}
        whole = found.output._replace(
            leaves=[latest.get(x, x) if isinstance(x, Ref) else x for x in found.output.leaves]
        )
        output = pick_output(whole.build({ref: ref for ref in whole.refs}), self.choice)
        others = [ref for ref in whole.refs if self.choice is None and ref.meta.numel()]
        refs = list(dict.fromkeys([output, *others]))
        if output.meta.shape[:1] not in ((), examples[0].shape[:1]) or output.dtype.is_complex:
            raise TraceFailure("its output is complex, or lacks the samples along its first axis")
        updates = self._updates(found, refs, is_training)
        nodes = found.tape.nodes_behind([*refs, *updates.values()])
        places: dict[str, dict[str, None]] = collections.defaultdict(dict)
        for node in nodes:
            if not node.has_rule:
                places[node.name][self._place(node.module)] = None
        if places:
            raise _unsupported([f"{name} in {', '.join(found)}" for name, found in places.items()])

        behind = ancestors([output])
        from_inputs = set(found.inputs)
        for node in nodes:
            from_inputs.update(node.results if from_inputs.intersection(node.operands) else ())
        order: dict[Node | None, int] = {node: place for place, node in enumerate(nodes)}
        kept = [
            (name, ref)
            for name, ref in labels.items()
            if ref.node
            and ref in behind & from_inputs
            and ref.meta.shape[:1] == examples[0].shape[:1]
        ]
        labels = dict(sorted(kept, key=lambda pair: order[pair[1].node]))
        self.graphs.add(found, is_training, refs, updates, labels)
        self._labels.setdefault(is_training, list(labels))
        reach = [
            {
                self.entries[id(found.captured[one])].weights
                for one in ancestors([ref], lambda x: x.requires_grad) & found.captured.keys()
                if id(found.captured[one]) in self.entries
            }
            for ref in refs
        ]
        self._returned[is_training].append(Returned(refs, whole if refs[1:] else None, reach))
        if not is_training and len(self._returned[False]) == 1:
            self.class_axis = class_axis_of(nodes, output, set(found.captured))
            for name, ref in zip(self.inputs, found.inputs, strict=True):
                if (span := range_of(ref, nodes)) and span[1] is None:
                    self.limits[name] = span[0]

    def _updates(self, found: Trace, outputs: list[Ref], is_training: bool) -> dict[Ref, Ref]:
        """The changes to buffers. Those that just count the steps become rates of their entries."""
        writes = {ref: new for ref, new in found.writes.items() if ref in found.captured}
        sources = {id(tensor): ref for ref, tensor in found.captured.items()}
        for _, key, value, old in found.assignments:
            if id(old) in sources or id(old) in self.entries:
                ref = sources.get(id(old)) or Ref(old.to("meta"))
                found.captured[ref] = old
                if [new.meta.shape for new in value.refs] != [old.shape]:
                    raise TraceFailure(f"it gives {key!r} another shape")
                writes[ref] = value.refs[0]
        for ref, new in list(writes.items()):
            entry = self.entries.get(id(found.captured[ref]))
            name = repr(entry.weights) if entry else "a tensor"
            if not is_training or ref.requires_grad:
                raise TraceFailure(f"it changes {name}{'' if is_training else ' in evaluation'}")
            readers = [*outputs, *(one for one in writes.values() if one is not new)]
            if entry and (rate := _count_of_steps(ref, new)) and ref not in ancestors(readers):
                entry.rate = rate
                del writes[ref]
        return writes

    def take_constants(self) -> dict[str, Array]:
        constants, self.graphs.constants = self.graphs.constants, {}
        return constants

    def layers(self) -> Any:
        """A Model message."""
        starts = [layers.Input(data_field=name, name=plain_name(name)) for name in self.inputs]
        trained = set().union(*(one.reach[0] for one in self._returned[True]))
        last: Layer = self.graphs.layer(starts, trained, batch_size=self.batch_size)
        # The parts that both modes have, as far as they come in the same order.
        remaining = self._labels[False]
        for name in self._labels[True]:
            if name in remaining:
                remaining = remaining[remaining.index(name) + 1 :]
                last = layers.GraphPart(last, graph=GRAPH, name=name)
        end = layers.GraphPart(last, graph=GRAPH, is_last=True, name=OUTPUT)
        return export_graph([end], datatype=datatype_of(self.graphs.dtype))

    def results(self, inputs: Mapping[str, Spec]) -> Results:
        def returned(is_training: bool, size: int) -> Returned | None:
            place = self.graphs.find(self._shapes(inputs, size), is_training)
            return None if place is None else self._returned[is_training][place]

        def shapes(is_training: bool, size: int) -> list[tuple[int, ...]]:
            return self.graphs.output_shapes(self._shapes(inputs, size), is_training)

        return Results(GRAPH, returned, shapes, self.batch_size)


def _count_of_steps(counter: Ref, new: Ref) -> int:
    """By how much each call raises an integer scalar, or 0 if it does something else."""
    rate = 0
    while new.node and new.node.op is aten.add.Tensor and new.node.args[1:] == (1,):
        rate, new = rate + 1, new.node.args[0]
    is_counter = new is counter and not counter.meta.dim() and not counter.dtype.is_floating_point
    return rate * is_counter


def _unsupported(lines: list[str]) -> UnsupportedError:
    title = (
        "a model cannot hold these parts of the module, which tilewise.compile leaves to PyTorch:"
    )
    return UnsupportedError("\n  ".join([title, *lines]))
