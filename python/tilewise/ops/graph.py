"""Graphs that record their calls, with their tensors and symbolic sizes."""

import json
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn, Self

import numpy as np

from tilewise import _engine
from tilewise._engine import InputError


class Graph:
    """A computation that the functions of `tilewise.ops` add to."""

    def __init__(self) -> None:
        self.recorder = _engine.GraphRecorder()
        self.has_sizes = False
        self._required: set[str] = set()

    def size(self, name: str, value: int) -> "Size":
        """Declares a symbolic size, which `loads` can give another value."""
        self.recorder.define_size(name, value)
        self.has_sizes = True
        return Size(self, {"size": name}, value)

    def require(self, a: "Extent", relation: str, b: "Extent") -> None:
        """Has a replay refuse sizes at which `a` and `b` do not compare so, as by "<="."""
        arguments = {"a": _encoded(a, set()), "relation": relation, "b": _encoded(b, set())}
        text = json.dumps(arguments)
        if arguments["a"] != arguments["b"] and text not in self._required:
            self.recorder.call("require", text)
            self._required.add(text)

    def dumps(self) -> str:
        """The calls so far, as JSON."""
        return self.recorder.dump()

    @classmethod
    def loads(cls, text: str, /, **sizes: int) -> Self:
        """Replays the calls that `dumps` gave, with new values for some symbolic sizes."""
        graph = cls()
        graph.recorder = _engine.GraphRecorder(text, sizes)
        graph.has_sizes = True
        return graph


def _size_operator(
    name: str, compute: Callable[[int, int], int], order: int = 1
) -> Callable[["Size", Any], Any]:
    def method(self: "Size", other: Any) -> Any:
        if not isinstance(other, Size | int):
            return NotImplemented
        pair = [self, other][::order]
        graphs: set[Graph] = set()
        expression = {name: _encoded(pair, graphs)}
        values = (each.value if isinstance(each, Size) else each for each in pair)
        return Size(_only(graphs), expression, compute(*values))

    return method


# Each relation's test, and its opposite.
RELATIONS: dict[str, tuple[Callable[[int, int], bool], str]] = {
    "==": (operator.eq, "!="),
    "!=": (operator.ne, "=="),
    "<": (operator.lt, ">="),
    "<=": (operator.le, ">"),
    ">": (operator.gt, "<="),
    ">=": (operator.ge, "<"),
}


def _size_comparison(relation: str) -> Callable[["Size", Any], Any]:
    test, opposite = RELATIONS[relation]

    def method(self: "Size", other: Any) -> Any:
        if not isinstance(other, Size | int):
            return NotImplemented
        holds = test(self.value, other.value if isinstance(other, Size) else other)
        self.graph.require(self, relation if holds else opposite, other)
        return holds

    return method


@dataclass(frozen=True, eq=False)
class Size:
    """A whole number that a replay computes again.

    A comparison gives a `bool`, and `int` a number. A replay then requires the same outcome.
    """

    graph: Graph
    expression: Any
    value: int

    def __repr__(self) -> str:
        return f"Size({self.value})"

    __add__ = __radd__ = _size_operator("add", operator.add)
    __mul__ = __rmul__ = _size_operator("multiply", operator.mul)
    __sub__ = _size_operator("subtract", operator.sub)
    __rsub__ = _size_operator("subtract", operator.sub, -1)
    __floordiv__ = _size_operator("floor_divide", operator.floordiv)
    __rfloordiv__ = _size_operator("floor_divide", operator.floordiv, -1)
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(_size_comparison, RELATIONS)

    def __mod__(self, other: "Extent") -> Any:
        return self - self // other * other

    def __rmod__(self, other: int) -> Any:
        return other - other // self * self

    def __neg__(self) -> Any:
        return 0 - self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        self.graph.require(self, "==", self.value)
        return self.value


type Extent = int | Size


def _operator(name: str, order: int = 1) -> Callable[["Value", Any], "Value"]:
    """With an order of -1, the operator is reflected. "bits" stands for bitwise or logical."""

    def method(self: "Value", other: Any) -> "Value":
        a, b = [self, other][::order]
        result: Value = call(name.replace("bits", _bits(self)), {"a": a, "b": b})
        return result

    return method


def _unary_operator(name: str) -> Callable[["Value"], "Value"]:
    def method(self: "Value") -> "Value":
        result: Value = call(name.replace("bits", _bits(self)), {"x": self})
        return result

    return method


def _bits(value: "Value") -> str:
    return "logical" if value.dtype == "bool" else "bitwise"


class Value:
    """A tensor of a graph. Its operators are NumPy's, but convert no types."""

    # NumPy's scalars then leave their operators to this class.
    __array_ufunc__ = None

    def __init__(self, graph: Graph, number: int) -> None:
        self.graph, self.number = graph, number
        self.dtype, shape = graph.recorder.type(number)
        self.shape = tuple(shape)

    @property
    def sizes(self) -> tuple[Any, ...]:
        """The shape, as `Size`s if the graph has symbolic sizes."""
        if not self.graph.has_sizes:
            return self.shape
        return tuple(
            Size(self.graph, {"extent": [{"tensor": self.number}, axis]}, extent)
            for axis, extent in enumerate(self.shape)
        )

    @property
    def rank(self) -> int:
        return len(self.shape)

    def __repr__(self) -> str:
        return f"Value({self.dtype}{list(self.shape)})"

    def __bool__(self) -> NoReturn:
        raise TypeError("a tensor of a graph has no value yet. Use ops.where to choose by one.")

    __hash__ = object.__hash__
    __neg__, __abs__, __invert__ = map(_unary_operator, ["negative", "abs", "bits_not"])
    __add__, __radd__ = _operator("add"), _operator("add", -1)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", -1)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", -1)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", -1)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", -1)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", -1)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", -1)
    __lshift__, __rlshift__ = _operator("shift_left"), _operator("shift_left", -1)
    __rshift__, __rrshift__ = _operator("shift_right"), _operator("shift_right", -1)
    __and__ = __rand__ = _operator("bits_and")
    __or__ = __ror__ = _operator("bits_or")
    __xor__ = __rxor__ = _operator("bits_xor")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]


def _encoded(argument: Any, graphs: set[Graph]) -> Any:
    """An argument as JSON has it. Adds the graphs that it refers to to `graphs`."""
    match argument:
        case Value():
            graphs.add(argument.graph)
            return {"tensor": argument.number}
        case Size():
            graphs.add(argument.graph)
            return argument.expression
        case list() | tuple() | range():
            return [_encoded(item, graphs) for item in argument]
        case np.generic():
            return _encoded(argument.item(), graphs)
        case np.dtype() | type():
            return np.dtype(argument).name
        case float() if not math.isfinite(argument):
            return str(argument)
        case None | int() | float() | str():
            return argument
    raise TypeError(f"a {type(argument).__name__} is no argument. Make arrays inputs or variables.")


def _only(graphs: set[Graph]) -> Graph:
    if len(graphs) != 1:
        raise InputError(f"the arguments must belong to one graph, not to {len(graphs)}.")
    return graphs.pop()


def call(builder: str, arguments: Mapping[str, Any], graph: Graph | None = None) -> Any:
    """Adds a call to the arguments' graph. Returns its result, a tuple of several, or None."""
    if not isinstance(graph, Graph | None):
        raise TypeError(f"the first argument of {builder} must be a Graph.")
    graphs = {graph} if graph else set()
    text = json.dumps({name: _encoded(value, graphs) for name, value in arguments.items()})
    graph = _only(graphs)
    results = tuple(Value(graph, number) for number in graph.recorder.call(builder, text))
    return results[0] if len(results) == 1 else results or None
