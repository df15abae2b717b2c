"""What LBANN's scripts ask about Livermore Computing, answered for any site."""

from tilewise.lbann.contrib.lc import paths, systems

__all__ = ["paths", "systems"]
