"""Walks a traced graph, and applies each operation's rule."""

import contextlib
import operator
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx.node import map_arg

from tilewise.pytorch import batches, tensors
from tilewise.pytorch.rules import MIXES_SAMPLES, RULES, Call, Shared
from tilewise.pytorch.shaping import VIEWS
from tilewise.pytorch.tensors import Tensor, Unsupported
from tilewise.pytorch.tracing import ROOT

# They read a tensor's shape and type, and not its entries.
BY_SHAPE = re.compile(
    r"sym_(size|numel|stride)|(full|empty|zeros|ones)_like|new_(full|empty|zeros|ones)"
)
# Their arguments are shapes, in which the batch size has its place.
TAKES_SHAPES = (*VIEWS, "expand", "repeat")


@dataclass(frozen=True)
class Known:
    """What does not depend on the input or on weights: its value for each of `batches.SIZES`."""

    values: tuple[Any, ...]


@dataclass(frozen=True)
class Lowered:
    # A Tensor, or a sequence of them with None for those that the layers lack.
    result: Any
    run: int | None = None


@dataclass(frozen=True)
class Problem:
    operation: str
    reason: str
    path: str


def path_of(node: Any) -> tuple[str, str]:
    """The innermost module's path and class."""
    path, kind = next(reversed(node.meta.get("nn_module_stack", {"": ("", "")}).values()))
    return path.removeprefix(ROOT).lstrip("."), str(kind).rpartition(".")[2]


def name_of(node: Any) -> str:
    return str(getattr(node.target, "overloadpacket", node.target).__name__)


def _first_tensor(fake: Any) -> Any:
    return fake[0] if isinstance(fake, list | tuple) else fake


def _fake_of(argument: Any) -> Any:
    """Of a list, that of its first tensor with entries."""
    nodes = argument if isinstance(argument, list | tuple) else [argument]
    fakes = [node.meta.get("val") for node in nodes if isinstance(node, torch.fx.Node)]
    found = [fake for fake in fakes if isinstance(fake, torch.Tensor)]
    return max(found, key=lambda fake: fake.dim(), default=None)


def _in_schema_order(node: Any) -> list[Any]:
    listed = node.target._schema.arguments
    rest = [node.kwargs.get(one.name, one.default_value) for one in listed[len(node.args) :]]
    return [*node.args, *rest]


class Lowering:
    """`sources` has the value of each of the graph's placeholders, by name."""

    def __init__(
        self,
        program: Any,
        sources: Mapping[str, Known | Lowered],
        shared: Shared,
        is_training: bool,
    ) -> None:
        self.shared, self.is_training = shared, is_training
        self.problems: list[Problem] = []
        self.values: dict[Any, Known | Lowered] = {}
        self._counts: dict[str, int] = defaultdict(int)
        for node in program.graph.nodes:
            if node.op == "placeholder":
                self.values[node] = sources[node.name]
            elif node.op == "call_function" and not name_of(node).lstrip("_").startswith(
                ("assert", "sym_constrain")
            ):
                self._visit(node)

    def complain(self, node: Any, reason: str) -> None:
        path, kind = path_of(node)
        source = node.args[0] if node.target is operator.getitem else node
        self.problems.append(
            Problem(name_of(source), reason, f"{path or 'the module itself'} ({kind})")
        )

    def _visit(self, node: Any) -> None:
        try:
            known = all(isinstance(self.values.get(one), Known) for one in node.all_input_nodes)
            is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
            if (known and not is_random) or BY_SHAPE.fullmatch(name_of(node)):
                self.values[node] = Known(
                    tuple(self._evaluate(node, i) for i in range(len(batches.SIZES)))
                )
            else:
                self.values[node] = (
                    self._item(node) if node.target is operator.getitem else self._lower(node)
                )
        except Unsupported as obstacle:
            self.complain(node, str(obstacle))
            self._stand_in(node)
        except _AlreadyListed:
            self._stand_in(node)

    def _stand_in(self, node: Any) -> None:
        """Lets the walk go on, to find the other problems."""
        fake = node.meta.get("val")

        def zeros(one: Any) -> Tensor | None:
            return (
                tensors.filled(0, batches.shape_for(one, 1))
                if isinstance(one, torch.Tensor)
                else None
            )

        with contextlib.suppress(Unsupported):
            result = [zeros(one) for one in fake] if isinstance(fake, list | tuple) else zeros(fake)
            if result is not None:
                self.values[node] = Lowered(result)

    def _evaluate(self, node: Any, which: int) -> Any:
        def value_of(source: Any) -> Any:
            found = self._value(source)
            if isinstance(found, Known):
                return found.values[which]
            fake = source.meta["val"]
            return torch.zeros((), dtype=fake.dtype).expand(
                batches.shape_for(fake, batches.SIZES[which])
            )

        settings = {
            key: "cpu" if key == "device" else value
            for key, value in map_arg(node.kwargs, value_of).items()
        }
        try:
            result = node.target(*map_arg(node.args, value_of), **settings)
            return result.zero_() if "empty" in name_of(node) else result
        except (IndexError, RuntimeError):
            raise Unsupported("it needs a mini-batch of several samples") from None

    def _value(self, node: Any) -> Known | Lowered:
        if node not in self.values:
            if node.op == "get_attr":
                raise Unsupported("it is control flow")
            raise _AlreadyListed
        return self.values[node]

    def _item(self, node: Any) -> Lowered:
        source, index = self._value(node.args[0]), node.args[1]
        assert isinstance(source, Lowered)
        if index >= len(source.result) or source.result[index] is None:
            raise Unsupported(f"its result {index} is used, and only the first is supported")
        has_samples = batches.batch_axes(node.meta["val"])
        return Lowered(source.result[index], source.run if has_samples else None)

    def _lower(self, node: Any) -> Lowered:
        name = name_of(node)
        if name not in RULES or not hasattr(node.target, "_schema"):
            raise Unsupported("")
        arguments = _in_schema_order(node)
        fakes = [_fake_of(argument) for argument in arguments]
        fake = _first_tensor(node.meta["val"])
        if fake.dtype.is_complex:
            raise Unsupported("it works on complex numbers")
        shape = batches.shape_for(fake, 1)
        axes = [] if fakes[0] is None else batches.batch_axes(fakes[0])
        runs: list[int | None] = []
        own_samples = self._own_samples(arguments, axes) if name == "index" else None

        def value_of(source: Any) -> Any:
            found = self._value(source)
            if isinstance(found, Lowered):
                runs.append(found.run)
                return found.result
            if name not in TAKES_SHAPES and source is not own_samples:
                runs.append(batches.run_of_constant(*found.values))
            return found.values[0]

        values = map_arg(arguments, value_of)
        run = batches.run_of_result(fake, runs, fakes[0] if name in VIEWS else None)
        if 0 in shape:
            return Lowered(torch.empty(shape))
        call = Call(
            node.target,
            self.shared,
            self.is_training,
            shape,
            fake.dtype,
            axes,
            [getattr(one, "dtype", None) for one in fakes],
        )
        result = RULES[name](call, *values)
        if isinstance(result, Tensor):
            # A number may have stood for a larger operand.
            result = tensors.expand(result, shape)
        self._label(node, result if isinstance(result, Sequence) else [result])
        return Lowered(result, run)

    def _own_samples(self, arguments: list[Any], axes: list[int]) -> Any:
        """An index of the batch axis must be that of `x[arange(len(x)), ...]`."""
        lists = arguments[1]
        if not axes or axes[0] >= len(lists) or lists[axes[0]] is None:
            return None
        found = self._value(lists[axes[0]])
        rank = max(one.meta["val"].dim() for one in lists if one is not None)
        if not isinstance(found, Known) or not batches.is_own_sample(
            found.values[0], found.values[1], rank
        ):
            raise Unsupported(MIXES_SAMPLES)
        return lists[axes[0]]

    def _label(self, node: Any, results: Sequence[Any]) -> None:
        """Names the new layers after their module, for plans and messages."""
        path = plain_name(path_of(node)[0])
        waiting = [one.layer for one in results if isinstance(one, Tensor)]
        for layer in waiting:
            if not layer.is_named:
                stem = f"{path}:{type(layer).__name__.lower()}"
                self._counts[stem] += 1
                layer.name = (
                    self.shared.constants.prefix
                    + stem
                    + (str(self._counts[stem]) if self._counts[stem] > 1 else "")
                )
                waiting += layer.parents


class _AlreadyListed(Exception):
    """An operand is missing because of an earlier problem."""


def plain_name(text: str) -> str:
    """The engine's names hold no whitespace."""
    return re.sub(r"[\s%]", lambda match: f"%{ord(match[0]):02X}", text)


def describe_problems(problems: Sequence[Problem]) -> str:
    places: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for problem in problems:
        places[problem.operation, problem.reason][problem.path] = None
    lines = [
        f"  {operation} in {', '.join(paths)}{f': {reason}' if reason else ''}"
        for (operation, reason), paths in places.items()
    ]
    return "\n".join([f"Tilewise cannot import {len(lines)} kind(s) of operation:", *lines])
