"""The builders of the engine's graphs, on whole tensors with an explicit batch axis.

There is a function here for each row of the engine's table. docs/reference/graphs.md is the guide.
"""

import functools
import inspect
import json
from collections.abc import Callable
from typing import Any

from tilewise import _engine
from tilewise.ops.function import Frame, Function
from tilewise.ops.graph import Graph, Size, Value, call

__all__ = ["Frame", "Function", "Graph", "Size", "Value"]


@functools.cache
def _table() -> dict[str, dict[str, Any]]:
    return dict(json.loads(_engine.builders()))


@functools.cache
def _builder(name: str) -> Callable[..., Any]:
    row = _table()[name]
    kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    signature = inspect.Signature(
        [
            inspect.Parameter(each, kind, default=row["defaults"].get(each, empty))
            for each in ["graph"] * row["takes_graph"] + row["parameters"]
        ]
    )

    def build(*positional: Any, **named: Any) -> Any:
        arguments = signature.bind(*positional, **named).arguments
        return call(name, arguments, arguments.pop("graph", None))

    build.__name__ = build.__qualname__ = name
    build.__doc__ = row["summary"]
    vars(build)["__signature__"] = signature
    return build


def _attribute(name: str) -> Callable[..., Any]:
    if name not in _table():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}", name=name)
    return _builder(name)


# As a variable, since mypy fails on a function of this name in an import cycle.
__getattr__: Callable[[str], Callable[..., Any]] = _attribute


def __dir__() -> list[str]:
    return [*__all__, *_table()]
