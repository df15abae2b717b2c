"""Small helpers of LBANN's scripts."""

from typing import Any

from tilewise.lbann.util import amp, data
from tilewise.settings import listed

__all__ = ["amp", "data", "make_iterable", "str_list"]


def make_iterable(items: Any) -> list[Any]:
    return listed(items)


def str_list(items: Any, sep: str = " ") -> str:
    return sep.join(map(str, listed(items)))
