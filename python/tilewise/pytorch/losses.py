"""A PyTorch loss as layers. It sees the whole mini-batch, as it does in PyTorch."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from tilewise import layers, ops
from tilewise.arrays import IGNORED_LABEL, show_batch
from tilewise.comparison import Comparison
from tilewise.display import notify
from tilewise.errors import UnsupportedError
from tilewise.graph import Layer, Shape
from tilewise.pytorch.aten.indexing import range_of
from tilewise.pytorch.registry import this_thread
from tilewise.pytorch.results import Returned
from tilewise.pytorch.steady_state import trace_for_storing
from tilewise.pytorch.stored_graphs import StoredGraphs, declare_sizes, example
from tilewise.pytorch.tape import ancestors
from tilewise.pytorch.tracing import TraceFailure

# The most entries along a spatial axis in the trial of `is_mean`.
TRIAL_EXTENT = 12


@dataclass(frozen=True)
class _Form:
    """One way of passing a model's output and its target to a loss."""

    # The loss gets all that the module returns, and not just its first tensor.
    takes_all: bool
    target_shape: Shape
    target_dtype: Any


def _forms(pair: Comparison) -> Iterator[_Form]:
    """The nearest to a loop in PyTorch comes first."""
    results, real, shape = pair.results, getattr(torch, pair.dtype), pair.target_shape
    is_for_classes = shape in (pair.shape[1:], (1, *pair.shape[1:])) and pair.shape[:1] > (1,)
    dtypes = {"b": [torch.bool, torch.int64, real], "f": [real, *[torch.int64] * is_for_classes]}
    # A reader gives a mask the axis of channels, which class numbers lack in PyTorch.
    shapes = [shape, *[shape[1:]] * (is_for_classes and len(shape) == len(pair.shape))]
    for takes_all, target_shape, dtype in itertools.product(
        [True, False] if results and results.has_several else [False],
        shapes,
        dtypes.get(pair.target_kind, [torch.int64, real]),
    ):
        yield _Form(takes_all, target_shape, dtype)


class _LossImport:
    """The graph's inputs are the output, the target, and then all the module's results."""

    def __init__(self, loss: Any, pair: Comparison, form: _Form, name: str) -> None:
        self.loss, self.pair, self.form = loss, pair, form
        self.graphs = StoredGraphs(name, pair.dtype, 2, {})
        # The places of the results that get a gradient.
        self.used: set[int] = set()
        self.range: tuple[int, int | None] | None = None
        self.host_functions: dict[str, Any] = {}

    def cases(self) -> Iterator[tuple[bool, Returned | None, list[Any]]]:
        """Each mode and size that the graphs so far do not accept, with example inputs."""
        pair, results = self.pair, self.pair.results
        real = getattr(torch, pair.dtype)
        usual = [results.batch_size] if results else [1]
        for size, is_training in itertools.product([*usual, *pair.batch_sizes], pair.modes):
            returned = results and results.returned(is_training, size)
            if results and not returned:
                continue
            shapes = results.shapes(is_training, size) if results else [(size, *pair.shape)]
            kinds = [(ref.dtype, ref.requires_grad) for ref in returned.refs] if returned else []
            examples = [
                example((size, *shapes[0][1:]), real, True),
                example((size, *self.form.target_shape), self.form.target_dtype),
                *(example(shape, *kind) for shape, kind in zip(shapes, kinds, strict=False)),
            ]
            if self.graphs.find([x.shape for x in examples], is_training) is None:
                yield is_training, returned, examples

    def call(self, returned: Returned | None, output: Any, target: Any, *results: Any) -> Any:
        if returned and returned.whole and self.form.takes_all:
            output = returned.whole.build(dict(zip(returned.refs, results, strict=True)))
        value = self.loss(results[0] if results and torch.is_tensor(output) else output, target)
        if not torch.is_tensor(value) or math.prod(value.shape) != 1:
            raise ValueError("the loss of a mini-batch must be one number")
        return value.reshape(())

    def trace(self) -> None:
        for is_training, returned, examples in self.cases():
            call = functools.partial(self.call, returned)
            this_thread.counts_all_labels = self.pair.may_run_in_parts
            try:
                found = trace_for_storing(call, examples, self.loss, torch.device("cpu"))
            finally:
                this_thread.counts_all_labels = False
            (value,) = found.output.refs
            nodes = found.tape.nodes_behind([value])
            if node := next((node for node in nodes if not node.has_rule), None):
                raise TraceFailure(f"{node.name} has no rule for this call")
            if found.writes.keys() & found.captured.keys() or found.assignments:
                raise TraceFailure("it keeps state from call to call")
            self.graphs.add(found, is_training, [value], {}, {})
            self.range = range_of(found.inputs[1], nodes)
            if is_training:
                reached = ancestors([value], lambda ref: ref.requires_grad)
                self.used |= {i for i, ref in enumerate(found.inputs[2:]) if ref in reached}

    def is_mean(self) -> bool:
        """Whether copies of a small sample leave it the same. The engine checks for a sum."""
        generator, form = torch.Generator().manual_seed(0), self.form
        output, target = (
            torch.rand(
                1, *shape[:kept], *(min(n, TRIAL_EXTENT) for n in shape[kept:]), generator=generator
            )
            for shape in (self.pair.shape, form.target_shape)
            for kept in [max(len(shape) - len(self.pair.shape[1:]), 0)]
        )
        pair = output.to(getattr(torch, self.pair.dtype)), target.round().to(form.target_dtype)
        with contextlib.suppress(Exception):
            one, three = (self.call(None, *(torch.cat([x] * n) for x in pair)) for n in (1, 3))
            return not form.takes_all and bool(one != 0 and torch.allclose(one, three))
        return False

    def leave_to_pytorch(self) -> None:
        """Every rank then gets whole tensors, and calls the loss."""
        self.graphs = StoredGraphs(self.graphs.name, self.pair.dtype, 2, {})
        for number, (is_training, returned, examples) in enumerate(self.cases()):
            host = _HostLoss(self, returned, examples, is_training)
            if number == 0 or (is_training and not self.used):
                self.used |= host.try_out()
            name = f"{self.graphs.name}/{number}"
            self.host_functions |= host.functions(name)
            self.graphs.add_graph(host.graph(name), is_training)


class _HostLoss:
    """The functions that a graph calls for a loss and its gradients, in one mode."""

    def __init__(
        self, owner: _LossImport, returned: Any, examples: list[Any], trains: bool
    ) -> None:
        self.owner, self.returned, self.examples = owner, returned, examples
        first = 2 if examples[2:] else 0
        self.wanted = [
            i for i, x in enumerate(examples) if trains and i >= first and x.requires_grad
        ]
        self.gradients: dict[int, Any] = {}

    def _run(self, tensors: list[Any]) -> Any:
        tensors = [
            x.to(like.dtype, copy=True) for x, like in zip(tensors, self.examples, strict=True)
        ]
        targets = [tensors[i].requires_grad_() for i in self.wanted]
        with torch.inference_mode(False), torch.set_grad_enabled(bool(targets)):
            value = self.owner.call(self.returned, *tensors)
            has_gradient = targets and value.requires_grad
            found = torch.autograd.grad(value, targets, allow_unused=True) if has_gradient else ()
        self.gradients = dict(zip(self.wanted, found, strict=False))
        return value.detach()

    def try_out(self) -> set[int]:
        """Returns the places of the results that get a gradient."""
        generator = torch.Generator().manual_seed(0)
        tensors = [torch.rand(x.shape, generator=generator) for x in self.examples]
        tensors[1] = tensors[1].round()
        try:
            self._run(tensors)
        except Exception as error:
            raise TraceFailure(
                f"it raises {type(error).__name__}: {error}", is_fault=True
            ) from error
        return {i - 2 for i, gradient in self.gradients.items() if i > 1 and gradient is not None}

    def functions(self, name: str) -> dict[str, Any]:
        def value(operands: list[Any], result: Any) -> None:
            result[...] = self._run(list(map(torch.from_numpy, operands))).item()

        def gradient(place: int) -> Any:
            def fill(_operands: list[Any], result: Any) -> None:
                found = self.gradients.pop(place, None)
                result[...] = 0 if found is None else found.numpy()

            return fill

        return {name: value} | {f"{name}/{place}": gradient(place) for place in self.wanted}

    def graph(self, name: str) -> ops.Graph:
        graph, dtype = ops.Graph(), self.owner.pair.dtype
        shapes = declare_sizes(graph, self.examples, 2)
        inputs = [ops.input(graph, f"x{i}", shape, dtype, False) for i, shape in enumerate(shapes)]
        value, dy = ops.host_call(name, inputs, [], dtype), ops.full(graph, 0, [], dtype)
        # These calls read the value, so that they come after its call, which computes them.
        gradients = [
            ops.host_call(f"{name}/{i}", [value], shapes[i], dtype) * dy for i in self.wanted
        ]
        ops.output(ops.custom_gradient(value, [inputs[i] for i in self.wanted], dy, gradients))
        return graph


def _imported(loss: Any, pair: Comparison, title: str) -> _LossImport:
    # Each loss or metric needs names of its own.
    name, faults = f"loss/{len(pair.output.children)}", []
    for form in _forms(pair):
        found = _LossImport(loss, pair, form, name)
        try:
            found.trace()
            return found
        except TraceFailure as failure:
            faults.append(failure.reason)
            if failure.is_fault:
                continue
        try:
            found.leave_to_pytorch()
        except TraceFailure as failure:
            faults[-1] = failure.reason
            continue
        if pair.uses_gpu:
            raise UnsupportedError(f"{title} cannot run on a GPU, since {faults[-1]}.")
        notify(f"PyTorch computes {title} on whole tensors, since {faults[-1]}")
        return found
    raise ValueError(
        f"y has the shape {show_batch(pair.target_shape)} and the model's output has "
        f"{show_batch(pair.shape)}, which {title} refuses: {faults[0]}"
    )


def import_loss(loss: Any, pair: Comparison) -> Layer:
    title = getattr(loss, "__name__", type(loss).__name__)
    if any(one.requires_grad for one in getattr(loss, "parameters", list)()):
        raise UnsupportedError(
            f"{title} has parameters to learn, which a loss cannot. Call its requires_grad_(False)."
        )
    target = pair.target
    found = _imported(loss, pair, title)
    form = found.form
    if found.range and found.range[1] in (None, IGNORED_LABEL):
        pair.classes = found.range[0]
        pair.can_ignore &= found.range[1] is not None
    elif found.range and found.range[1] is not None:
        pair.own_range = found.range[0], found.range[1]
    elif pair.target_kind == "f" and form.target_dtype is torch.int64:
        pair.classes = pair.shape[0]
    pair.constants |= found.graphs.constants
    pair.host_functions |= found.host_functions
    has_own_output = pair.results and (form.takes_all or not pair.results.has_several)
    pair.results_used = found.used if has_own_output else None
    for is_training in {True, False}.difference(pair.modes):
        # The engine checks both modes, but the loss may take the module's results in just one.
        unused = ops.Graph()
        ops.output(ops.full(unused, math.nan, [], pair.dtype))
        found.graphs.add_graph(unused, is_training)
    parents = [pair.output, layers.Reshape(target, dims=form.target_shape or 1)]
    reads, is_mean = pair.results and pair.results.graph, pair.may_run_in_parts and found.is_mean()
    begin = found.graphs.layer(parents, (), reads=reads, is_mean=is_mean)
    return layers.GraphPart(begin, graph=begin.name, is_last=True)
