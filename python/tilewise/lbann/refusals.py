"""Errors for the unsupported parts of LBANN's front end."""

from collections.abc import Callable, Mapping
from typing import Any


def refusing(module: str, remedies: Mapping[str, str]) -> Callable[[str], Any]:
    """Returns a module `__getattr__` that names the replacement for each unsupported name."""

    def refuse(name: str) -> Any:
        if name in remedies:
            raise AttributeError(f"{module}.{name} is not supported. Use {remedies[name]}.")
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return refuse
