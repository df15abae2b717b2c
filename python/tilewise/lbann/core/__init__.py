"""LBANN's `core` package. `aliases` adds its other modules, whose names `lbann` itself has."""

from tilewise.lbann.core import util

__all__ = ["util"]
