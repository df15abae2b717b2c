"""Turns traces into the stored calls of a `stored_graph` layer, which run without PyTorch."""

import functools
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tilewise import _engine, initializers, layers, ops
from tilewise.arrays import Array, as_array
from tilewise.graph import Layer, Shape, Weights
from tilewise.ops import Value
from tilewise.optimizers import Frozen
from tilewise.pytorch.lowering import Lowering, engine_shape, joined_parts, to_engine
from tilewise.pytorch.registry import ENGINE_TYPES
from tilewise.pytorch.tape import Node, Ref, entries_of
from tilewise.pytorch.tracing import Trace, TraceFailure


def plain_name(text: str) -> str:
    """The engine's names hold no whitespace."""
    return re.sub(r"[\s%]", lambda match: f"%{ord(match[0]):02X}", text)


def example(shape: Sequence[int], dtype: Any, requires_grad: bool = False) -> Any:
    return torch.empty(*[shape], dtype=dtype, device="meta", requires_grad=requires_grad)


def require_exact(tensor: Any, dtype: str, name: str) -> None:
    """Weights hold integers as floats."""
    if not (tensor.is_floating_point() or tensor.is_complex()):
        held = tensor.to(getattr(torch, dtype))
        if not torch.equal(held.to(tensor.dtype), tensor):
            raise TraceFailure(f"{name} has integers that {dtype} cannot hold")


@dataclass
class Variable:
    shape: list[int]
    is_statistic: bool = False


class _StoredLowering(Lowering):
    """A failed check gives NaN, since no exception can leave a layer."""

    def __init__(self, owner: "StoredGraphs", found: Trace) -> None:
        super().__init__(ops.Graph())
        self.owner, self.found = owner, found
        self.declared: dict[Ref, Value] = {}
        self.pending: list[Value] = []
        for ref, shape in zip(
            found.inputs, declare_sizes(self.graph, found.inputs, owner.batched), strict=True
        ):
            if not ref.is_symbolic:
                shape = [int(size) for size in shape]
            name = f"x{found.inputs.index(ref)}"
            self.values[ref] = ops.input(self.graph, name, shape, ENGINE_TYPES[ref.dtype], False)

    def declare(self, ref: Ref) -> Value:
        name = self.owner.name_of(entries_of(ref) if ref.is_constant else self.found.captured[ref])
        self.declared[ref] = ops.variable(
            self.graph, name, engine_shape(ref.meta), self.owner.dtype
        )
        converted: Value = ops.convert(self.declared[ref], ENGINE_TYPES[ref.dtype])
        return converted

    def check(self, x: Value, is_valid: Value, error: Exception) -> Value:
        fits = is_valid.rank == x.rank and all(
            a in (1, b) for a, b in zip(is_valid.shape, x.shape, strict=True)
        )
        if fits and x.dtype.startswith("float"):
            poisoned: Value = ops.where(is_valid, x, math.nan)
            return poisoned
        faults = ops.convert(~is_valid, "float32")
        total = ops.reduce_sum(faults, range(faults.rank)) if faults.rank else faults
        self.pending.append(ops.reshape(total, []) == 0)
        return x

    def output(self, ref: Ref) -> None:
        x = joined_parts(self.value(ref))
        for is_valid in self.pending:
            x = ops.where(
                is_valid,
                ops.convert(x, "float64" if x.dtype == "int64" else self.owner.dtype),
                math.nan,
            )
        ops.output(x)

    @functools.cached_property
    def seed(self) -> Value:
        """The layer has its own random streams."""
        seed: Value = ops.full(self.graph, 0, [], "int64")
        return seed


def _size_names(shapes: Sequence[Sequence[int]], batched: int) -> list[list[str]]:
    return [
        ["batch" if axis == 0 and i < batched else f"x{i}.{axis}" for axis in range(len(shape))]
        for i, shape in enumerate(shapes)
    ]


def _sizes_of(shapes: Sequence[Sequence[int]], batched: int) -> dict[str, int]:
    pairs = zip(_size_names(shapes, batched), shapes, strict=True)
    return {name: n for names, shape in pairs for name, n in zip(names, shape, strict=True)}


def declare_sizes(graph: ops.Graph, inputs: Sequence[Any], batched: int) -> list[list[Any]]:
    """The symbolic shapes of refs or tensors, of which the first `batched` are mini-batches."""
    shapes = [getattr(x, "meta", x).shape for x in inputs]
    sizes = {name: graph.size(name, n) for name, n in _sizes_of(shapes, batched).items()}
    return [[sizes[name] for name in names] for names in _size_names(shapes, batched)]


class StoredGraphs:
    """The calls of one function, for each mode and for as many sets of sizes as it takes.

    `names` has the weights of the tensors that the model stores anyway, by their identity.
    """

    def __init__(self, name: str, dtype: str, batched: int, names: Mapping[int, str]) -> None:
        self.name, self.dtype, self.batched = name, dtype, batched
        self.names = dict(names)
        self.calls: dict[bool, list[str]] = {True: [], False: []}
        self.variables: dict[str, Variable] = {}
        # The values of the weights for other tensors, which the model has yet to store.
        self.constants: dict[str, Array] = {}
        self._kept: list[Any] = []
        # By the inputs' shapes and the mode: the place of the calls, and their outputs' shapes.
        self._accepted: dict[Any, tuple[int, list[Shape]]] = {}

    def name_of(self, tensor: Any) -> str:
        if id(tensor) not in self.names:
            require_exact(tensor, self.dtype, "a constant")
            name = self.names[id(tensor)] = f"{self.name}/constant/{len(self._kept)}"
            self._kept.append(tensor)
            self.constants[name] = as_array(to_engine(tensor.detach())).astype(self.dtype)
        name = self.names[id(tensor)]
        self.variables.setdefault(name, Variable(engine_shape(tensor)))
        return name

    def find(self, shapes: Sequence[Shape], is_training: bool) -> int | None:
        """The place of the first calls that accept inputs of these shapes."""
        key = (tuple(shapes), is_training)
        for place, calls in enumerate(self.calls[is_training] if key not in self._accepted else ()):
            try:
                graph = ops.Graph.loads(calls, **_sizes_of(shapes, self.batched))
            except _engine.InputError:
                continue
            outputs = [
                one["arguments"]["x"] for one in json.loads(calls)["calls"] if one["op"] == "output"
            ]
            self._accepted[key] = place, [Value(graph, one["tensor"]).shape for one in outputs]
            break
        return self._accepted[key][0] if key in self._accepted else None

    def output_shapes(self, shapes: Sequence[Shape], is_training: bool) -> list[Shape]:
        """For inputs that some calls accept."""
        self.find(shapes, is_training)
        return self._accepted[tuple(shapes), is_training][1]

    def add(
        self,
        found: Trace,
        is_training: bool,
        outputs: Sequence[Ref],
        updates: Mapping[Ref, Ref],
        labels: Mapping[str, Ref],
    ) -> None:
        lowering = _StoredLowering(self, found)
        by_node: dict[Node | None, list[str]] = {}
        for name, ref in labels.items():
            by_node.setdefault(ref.node, []).append(name)
        for node in found.tape.nodes_behind([*outputs, *updates.values()]):
            lowering.add(node)
            for name in by_node.get(node, ()):
                ops.label(lowering.value(labels[name]), name)
        for a, relation, b in found.tape.guards:
            lowering.graph.require(lowering.size(a), relation, lowering.size(b))
        for ref, new in updates.items():
            lowering.value(ref)
            self.variables[self.name_of(found.captured[ref])].is_statistic = True
            entries = ops.convert(joined_parts(lowering.value(new)), self.dtype)
            ops.update(lowering.declared[ref], entries)
        for ref in outputs:
            lowering.output(ref)
        self.add_graph(lowering.graph, is_training)

    def add_graph(self, graph: ops.Graph, is_training: bool) -> None:
        self.calls[is_training].append(json.dumps(json.loads(graph.dumps()), separators=(",", ":")))

    def layer(self, parents: Sequence[Layer], trained: Iterable[str], **settings: Any) -> Layer:
        """The values of its weights come from the session."""
        learned, zeros = set(trained), initializers.ConstantInitializer()
        return layers.StoredGraph(
            parents,
            name=self.name,
            training=self.calls[True],
            evaluation=self.calls[False],
            variables=[
                {"name": name, "dims": one.shape, "is_statistic": one.is_statistic}
                for name, one in self.variables.items()
            ],
            weights=[
                Weights(zeros, None if name in learned else Frozen(), name, row_major=True)
                for name in self.variables
            ],
            **settings,
        )
