"""A module's forward pass for one shape, whose output goes where the caller says."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from tilewise import _engine
from tilewise._engine import InputError
from tilewise.display import notify
from tilewise.lazy_array import LazyArray
from tilewise.pytorch.compiling import compile_module
from tilewise.pytorch.devices import CPU, device_of, is_adoptable
from tilewise.pytorch.file_tensors import FileTensor
from tilewise.pytorch.ranks import RunningRanks
from tilewise.pytorch.registry import aten
from tilewise.pytorch.stages import Stage
from tilewise.pytorch.tape import Node, Ref, entries_of
from tilewise.pytorch.tracing import Trace, TraceFailure, trace


class ShapeRefusal(InputError):
    """The module's code has raised an error for an input of this shape."""


@contextlib.contextmanager
def evaluating(modules: Sequence[Any]) -> Iterator[None]:
    """Afterwards all parts have their modes back, and are compiled only if they were."""
    parts = [part for module in modules for part in module.modules()]
    before = [(part, part.training, vars(part).get("forward")) for part in parts]
    try:
        for module in modules:
            module.eval()
        with torch.inference_mode(False), torch.no_grad():
            yield
    finally:
        for part, is_training, forward in before:
            part.training = is_training
            vars(part).pop("forward", None)
            if forward is not None:
                vars(part)["forward"] = forward


def first_output(module: Any, x: Any) -> Any:
    """The first tensor that it returns, as with deep supervision. Both are float32."""
    floats = (one.dtype for one in module.parameters() if one.is_floating_point())
    for leaf in pytree.tree_leaves(module(x.to(next(floats, x.dtype)))):
        if torch.is_tensor(leaf):
            return leaf.float()
    raise TypeError("the module returns no tensor")


def _undetached(ref: Ref) -> Ref:
    while ref.node is not None and ref.node.op is aten.detach.default:
        ref = ref.node.args[0]
    return ref


@dataclasses.dataclass(frozen=True)
class Head:
    """A last layer that is a matrix product at each voxel, in row-major order."""

    weights: list[float]
    biases: list[float]


class Inference:
    """`function` takes one tensor of `shape`, and returns one. It reads `modules`.

    The engine runs it whole if it can. Otherwise it runs as a compiled module does, with its
    tensors whole in memory.
    """

    def __init__(
        self, function: Callable[[Any], Any], modules: Sequence[Any], shape: Sequence[int]
    ) -> None:
        self._function, self._modules, self._shape = function, modules, tuple(shape)
        self._trace: Trace | None = None
        self._stage: Stage | None = None
        self._has_channels_last, self._device = False, device_of(modules)
        try:
            x = torch.empty(self._shape, dtype=torch.float32, device="meta")
            traced = trace(function, [x], [*modules, function], device=self._device)
        except TraceFailure as failure:
            self._failure = failure
            return
        traced.watch.restore()
        (self._output,) = traced.output.refs
        self._nodes = traced.tape.nodes_behind([self._output])
        self._failure = TraceFailure("", is_fault=False)
        is_pure = not traced.writes.keys() & traced.captured.keys() and not traced.has_side_effects
        if is_pure and all(node.has_rule for node in self._nodes):
            self._trace = traced

    @property
    def refusal(self) -> ShapeRefusal | None:
        """Set if the code has raised an error on tensors without entries."""
        if not self._failure.is_fault:
            return None
        return ShapeRefusal(f"the module cannot take {self._shape}: {self._failure.reason}")

    @property
    def output_shape(self) -> tuple[int, ...] | None:
        """None if only a run can tell."""
        return None if self._failure.reason else tuple(self._output.meta.shape)

    def split_head(self) -> Head | None:
        """Ends it before a last pointwise convolution, if that has more outputs than inputs."""
        node = _undetached(self._output).node if self._trace else None
        if self._trace is None or node is None or node.op is not aten.convolution.default:
            return None
        x, weight, bias, stride, padding, _, is_transposed, _, groups = node.args
        captured = self._trace.captured
        outputs, inputs, *taps = weight.meta.shape
        is_pointwise = {*taps, *stride, groups} == {1} and not any(padding) and not is_transposed
        constants = [_undetached(ref) for ref in (weight, bias) if ref is not None]
        is_fixed = all(ref in captured or ref.is_constant for ref in constants)
        if not (is_pointwise and is_fixed and outputs > inputs and x.dtype == torch.float32):
            return None
        self._output, self._nodes = x, self._trace.tape.nodes_behind([x])
        weights, *biases = (
            captured[one] if one in captured else entries_of(one) for one in constants
        )
        return Head(
            weights.cpu().flatten().tolist(), biases[0].tolist() if biases else [0.0] * outputs
        )

    def compile(self, ranks: RunningRanks, has_channels_last: bool = False) -> None:
        self._has_channels_last = has_channels_last
        if self._trace is None:
            for module in self._modules:
                compile_module(module, ranks.settings)
            return
        output, nodes = self._output, self._nodes
        if has_channels_last:
            order = [0, *range(2, output.meta.dim()), 1]
            node = Node(aten.permute.default, (output, order), {}, True, operands=[output])
            node.results.append(output := Ref(output.meta.permute(order), node))
            nodes = [*nodes, node]
        captured = self._trace.captured
        state = {ref for ref, x in captured.items() if is_adoptable(x, self._device)}
        self._stage = Stage(ranks, nodes, self._trace.inputs, [output], state, {}, notify)
        self._stage.bind(captured)

    def _run_in_pytorch(self, x: Any) -> Any:
        try:
            y = self._function(x.to(self._device)).cpu()
        except (RuntimeError, ValueError, AssertionError, IndexError) as error:
            raise self.refusal or error from error
        return (y.movedim(1, -1) if self._has_channels_last else y).contiguous()

    def _tensors(self, x: Any) -> dict[Ref, Any]:
        assert self._trace is not None
        return {self._trace.inputs[0]: x} | self._trace.captured

    def run(self, x: Any, reused: Any = None) -> Any:
        """The result is contiguous, on the CPU. It may be `reused`, an earlier result."""
        if self._stage is None:
            return self._run_in_pytorch(x)
        return self._stage.run_into(self._tensors(x), reused if self._device is CPU else None).cpu()

    def stream(self, source: _engine.Volume, has_classes: bool) -> _engine.Volume:
        """Reads the input by box, and stores the output tile by tile."""
        x = FileTensor(LazyArray.of(source))
        if self._stage is not None and self.output_shape is not None:
            store = _engine.TileStore.make(source.name, self.output_shape, has_classes)
            self._stage.stream_into(self._tensors(x), store)
            return store.volume()
        y = self._run_in_pytorch(x.read())
        store = _engine.TileStore.make(source.name, y.shape, False)
        store.put(list(zip(itertools.repeat(0), y.shape)), y.data_ptr())
        return store.volume()
