"""A run of a tape's nodes as one engine function, under PyTorch's autograd."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilewise import _engine, ops
from tilewise.module_settings import ONE_RANK
from tilewise.ops import Value
from tilewise.pytorch.aten.random import draw
from tilewise.pytorch.devices import CPU, stream_of, without_autocast
from tilewise.pytorch.file_tensors import FileTensor
from tilewise.pytorch.lowering import (
    Lowering,
    engine_shape,
    from_engine,
    joined_parts,
    rounded,
    to_engine,
)
from tilewise.pytorch.ranks import Ranks, take_from_first_rank
from tilewise.pytorch.recycling import Recycler
from tilewise.pytorch.registry import ENGINE_TYPES, NARROW
from tilewise.pytorch.tape import Node, Ref, ancestors, entries_of, run_node

_address = torch.Tensor.data_ptr
_NO_ENTRIES = torch.empty(0, device="cpu")


def is_native(meta: Any) -> bool:
    """Whether the engine can use the tensor's memory as it is."""
    return bool(meta.is_contiguous()) and f"torch.{ENGINE_TYPES.get(meta.dtype)}" == str(meta.dtype)


def _as_real(meta: Any) -> Any:
    return torch.view_as_real(meta) if meta.is_complex() else meta


class _StageLowering(Lowering):
    def __init__(self, state: set[Ref], number: int, is_on_gpu: bool) -> None:
        super().__init__(ops.Graph())
        self.is_on_gpu = is_on_gpu
        self.state, self.prefix = state, f"{number}/"
        self.inputs: dict[Ref, str] = {}
        self.variables: dict[Ref, str] = {}
        self.declared: dict[Ref, Value] = {}
        self.checks: list[tuple[Value, Exception]] = []

    def declare(self, ref: Ref) -> Value:
        is_variable = ref.is_folded or (ref in self.state and is_native(_as_real(ref.meta)))
        name = f"{self.prefix}{len(self.declared)}"
        (self.variables if is_variable else self.inputs)[ref] = name
        builder = ops.variable if is_variable else ops.input
        self.declared[ref] = builder(
            self.graph, name, engine_shape(ref.meta), ENGINE_TYPES[ref.dtype]
        )
        if self.is_on_gpu and ref.dtype in NARROW:
            # It changes no entry, but lets products use the tensor cores.
            return rounded(self.declared[ref], ref.dtype)
        return self.declared[ref]

    def check(self, x: Value, is_valid: Value, error: Exception) -> Value:
        faults = ops.convert(~is_valid, "float32")
        total = ops.reduce_sum(faults, range(faults.rank)) if faults.rank else faults
        self.checks.append((ops.reshape(total, [1]), error))
        return x

    @functools.cached_property
    def seed(self) -> Value:
        seed: Value = ops.input(self.graph, "seed", [], "int64")
        return seed


class Stage:
    """`state` are the tensors that last from call to call. It updates some in their own memory."""

    def __init__(
        self,
        ranks: Ranks,
        nodes: list[Node],
        arguments: list[Ref],
        outputs: list[Ref],
        state: set[Ref],
        updates: dict[Ref, Ref],
        notify: Callable[[str], None],
    ) -> None:
        lowering = _StageLowering(state, next(ranks.numbers), ranks.device is not CPU)
        self._device = ranks.device
        graph, layer = lowering.graph, ("", 0)
        for node in nodes:
            if (own := (ranks.layer_name(node.module), node.checkpoint)) != layer:
                ops.layer(graph, *(layer := own))
            lowering.add(node)
        for ref in outputs:
            ops.output(joined_parts(lowering.value(ref)))
        for ref, new in updates.items():
            lowering.value(ref)
            ops.update(lowering.declared[ref], lowering.value(new))
        self._errors = [error for _, error in lowering.checks]
        if self._errors:
            ops.output(ops.concat([faults for faults, _ in lowering.checks], 0) > 0)

        names = lowering.inputs | lowering.variables
        reach = [ancestors([ref], lambda one: one.requires_grad) for ref in outputs]
        self.differentiable = [ref for ref in names if any(ref in found for found in reach)]
        # For each output, the places among those of the tensors that get a gradient from it.
        self._reach = [
            {i for i, ref in enumerate(self.differentiable) if ref in found} for found in reach
        ]
        self.inputs, self.variables, self.outputs = (
            [*lowering.inputs],
            [*lowering.variables],
            outputs,
        )
        self._constants = {x: to_engine(entries_of(x)) for x in self.variables if x.is_folded}
        self._read_only = [x for x in self.variables if not x.is_folded and x not in updates]
        self._differentiable_inputs = [
            i for i, x in enumerate(self.inputs) if x in self.differentiable
        ]
        self._streams, self._notify = lowering.streams, notify
        needed = {ref.node for ref in ancestors(outputs)}
        self._nodes = [node for node in nodes if node in needed]
        self._converted = [ref for ref in outputs if not is_native(ref.meta.contiguous())]
        self._output_types = [_engine_type(ref) for ref in outputs]
        self._results = Recycler(self._output_types, ranks.device)
        self._gradients = Recycler([_engine_type(ref) for ref in self.differentiable], ranks.device)
        self._shares_seed = ranks.joins_job
        # Cuts follow the call's first tensor. A stage without it starts from its largest input.
        first = [ref for ref in arguments[:1] if ref in lowering.inputs]
        sharded = max(first or self.inputs, key=lambda ref: ref.meta.numel(), default=None)
        self.function = ranks.function(
            _engine.ModuleGraph(
                graph.dumps(),
                [*lowering.inputs.values(), *["seed"] * bool(self._streams)],
                list(lowering.variables.values()),
                [names[ref] for ref in self.differentiable],
                names[sharded] if sharded else "",
            )
        )

    def bind(self, state: dict[Ref, Any]) -> None:
        """Takes the tensors of its variables, for all runs from now on."""
        self._constants = {ref: x.to(self._device) for ref, x in self._constants.items()}
        known = state | self._constants
        self._variables = [known[ref] for ref in self.variables]
        self._trained = [known[ref] for ref in self.differentiable if ref not in self.inputs]
        self.saved = [known[ref] for ref in self._read_only]
        self._has_complex = any(map(torch.is_complex, self._variables))

    def _in_parts(self, tensors: list[Any]) -> list[Any]:
        """Views of complex tensors are made anew for each run, since they belong to autograd."""
        return list(map(to_engine, tensors)) if self._has_complex else tensors

    def _inputs_in(self, tensors: dict[Ref, Any]) -> list[Any]:
        inputs = [to_engine(tensors[ref]) for ref in self.inputs]
        if self._device is CPU:
            return inputs
        return [x if type(x) is FileTensor else x.to(self._device) for x in inputs]

    def release_memory(self) -> None:
        """Frees what it keeps only for the sake of later runs."""
        self.function.release_frames()
        self._results.release()
        self._gradients.release()

    def run(self, tensors: dict[Ref, Any]) -> None:
        """Takes its inputs from `tensors`, and adds its outputs."""
        inputs = self._inputs_in(tensors)
        variables = self._in_parts(self._variables)
        if self.differentiable:
            targets = [inputs[place] for place in self._differentiable_inputs]
            results = _apply(self, (inputs, variables), *targets, *self._in_parts(self._trained))
        else:
            results = self.forward(inputs, variables)[0]
        tensors.update(zip(self.outputs, results, strict=True))
        for ref in self._converted:
            tensors[ref] = from_engine(tensors[ref], ref.dtype)

    def run_into(self, tensors: dict[Ref, Any], reused: Any) -> Any:
        """For one output and no gradients. The result is `reused`, if that tensor fits."""
        fits = reused is not None and list(reused.shape) == self._output_types[0][0]
        inputs, variables = self._inputs_in(tensors), self._in_parts(self._variables)
        return self.forward(inputs, variables, [reused] if fits else None)[0][0]

    def stream_into(self, tensors: dict[Ref, Any], store: _engine.TileStore) -> None:
        """Likewise, with no tensor of the result."""
        self.forward(
            self._inputs_in(tensors), self._in_parts(self._variables), [_NO_ENTRIES], store
        )

    def forward(
        self,
        inputs: list[Any],
        variables: list[Any],
        results: list[Any] | None = None,
        store: _engine.TileStore | None = None,
    ) -> tuple[list[Any], "_Pass"]:
        seed = [torch.randint(1 << 48, (), device="cpu")] if self._streams else []
        results = results or self._results.tensors()
        faults = (
            [torch.empty(len(self._errors), dtype=torch.bool, device=self._device)]
            if self._errors
            else []
        )
        dense, files = inputs + seed, {}
        if self._shares_seed and seed:
            take_from_first_rank(seed)
        for place, x in enumerate(inputs):
            if type(x) is FileTensor and x.entries is None:
                dense[place], files[place] = _NO_ENTRIES, x.array.view()
            elif type(x) is FileTensor:
                dense[place] = x.entries
        frame = self.function.forward(
            list(map(_address, variables)),
            list(map(_address, dense)),
            files,
            list(map(_address, results + faults)),
            store,
            stream_of(self._device),
        )
        if faults and any(found := faults[0].tolist()):
            error = self._errors[found.index(True)]
            raise type(error)(*error.args)
        return results, _Pass(frame, inputs, variables, seed)

    def backward(self, kept: "_Pass", given: Sequence[Any], keeps_frame: bool) -> list[Any]:
        reached = set().union(
            *(own for own, dy in zip(self._reach, given, strict=True) if dy is not None)
        )
        if torch.is_grad_enabled():
            self._notify("a backward pass with create_graph=True runs in PyTorch")
            return self._backward_in_pytorch(kept, given, reached)
        output_gradients = [
            torch.zeros(shape, dtype=kind, device=self._device)
            if dy is None
            else dy.resolve_neg().contiguous()
            for dy, (shape, kind) in zip(given, self._output_types, strict=True)
        ]
        gradients = self._gradients.tensors()
        self.function.backward(
            kept.frame,
            keeps_frame,
            list(map(_address, kept.variables)),
            [*map(_address, output_gradients), *[0] * bool(self._errors)],
            list(map(_address, gradients)),
            stream_of(self._device),
        )
        if all(dy is not None or not own for own, dy in zip(self._reach, given, strict=True)):
            return gradients
        # The zeros of an output that the loss does not use may have met an infinite slope.
        if not all(gradients[i].sum().isfinite() for i in reached):
            return self._backward_in_pytorch(kept, given, reached)
        return [one if i in reached else None for i, one in enumerate(gradients)]

    def _backward_in_pytorch(
        self, kept: "_Pass", given: Sequence[Any], reached: set[int]
    ) -> list[Any]:
        """Replays the nodes, so that the gradients can be differentiated in turn."""
        if any(
            x._version != version for x, version in zip(kept.inputs, kept.versions, strict=True)
        ):
            raise RuntimeError(
                "an input of a compiled module, which its gradient needs, has been modified by an "
                "inplace operation."
            )
        creates_graph = torch.is_grad_enabled()
        own = dict(zip(self.inputs + self.variables, kept.inputs + kept.variables, strict=True))
        with torch.enable_grad(), without_autocast():
            # Views, so that hooks do not run, and no gradient goes on to what the inputs came from.
            own = {ref: x.view_as(x) for ref, x in own.items()}
            tensors = {ref: from_engine(x, ref.dtype) for ref, x in own.items()}
            for node in self._nodes:
                if node in self._streams:
                    tensors[node.results[0]] = _draw_again(node, self._streams[node], kept.seed[0])
                else:
                    tensors.update(run_node(node, tensors, self._device))
            pairs = [
                (to_engine(tensors[ref]).to(dy.device), dy)
                for ref, dy in zip(self.outputs, given, strict=True)
                if dy is not None and tensors[ref].requires_grad
            ]
            if not pairs:
                return [None] * len(self.differentiable)
            results, output_gradients = zip(*pairs, strict=True)
            targets = [own[ref] for ref in self.differentiable]
            found = torch.autograd.grad(
                results, targets, output_gradients, create_graph=creates_graph, allow_unused=True
            )
        return [one if i in reached else None for i, one in enumerate(found)]


def _engine_type(ref: Ref) -> tuple[list[int], Any]:
    return engine_shape(ref.meta), getattr(torch, ENGINE_TYPES[ref.dtype])


def _draw_again(node: Node, stream: str, seed: Any) -> Any:
    graph, meta = ops.Graph(), node.results[0].meta
    like = ops.full(graph, 0, meta.shape, ENGINE_TYPES[meta.dtype])
    ops.output(draw(like, node.args[1], stream, ops.full(graph, int(seed), [], "int64")))
    engine = _engine.ModuleEngine(_engine.ModuleOptions(1, False, 1, "float32", False))
    function = _engine.ModuleFunction(
        engine, _engine.ModuleGraph(graph.dumps(), [], [], [], ""), _engine.ModuleStrategy(ONE_RANK)
    )
    numbers = torch.empty(meta.shape, dtype=meta.dtype, device="cpu")
    function.forward([], [], {}, [_address(numbers)], None, 0)
    return numbers


class _Pass:
    """What a forward pass leaves for its backward pass."""

    def __init__(
        self, frame: Any, inputs: list[Any], variables: list[Any], seed: list[Any]
    ) -> None:
        self.frame, self.inputs, self.variables, self.seed = frame, inputs, variables, seed
        self.versions: list[int] = []


class _StageFunction(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, stage: Stage, tensors: tuple[Any, Any], *_targets: Any) -> Any:
        results, kept = stage.forward(*tensors)
        kept.versions = [0 if x.is_inference() else x._version for x in kept.inputs]
        context.stage, context.kept = stage, kept
        context.set_materialize_grads(False)
        # The backward pass reads these in place, so PyTorch must refuse it if they have changed.
        context.save_for_backward(*stage.saved)
        pairs = zip(stage.outputs, results, strict=True)
        context.mark_non_differentiable(*(y for ref, y in pairs if not ref.requires_grad))
        return tuple(results)

    @staticmethod
    def backward(context: Any, *given: Any) -> Any:
        context.saved_tensors  # noqa: B018
        if context.kept is None:
            raise RuntimeError(
                "Trying to backward through the graph a second time. Specify retain_graph=True."
            )
        kept, keeps = context.kept, torch._C._autograd._get_current_graph_task_keep_graph()
        if not keeps:
            context.kept = None
        return None, None, *context.stage.backward(kept, given, keeps)


# Without `Function.apply`, which goes through the arguments in Python for the sake of torch.func.
_apply = super(torch.autograd.Function, _StageFunction).apply
