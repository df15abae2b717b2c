"""LBANN's `contrib` package, without its site-specific settings."""

from tilewise.lbann.contrib import args, launcher

__all__ = ["args", "launcher"]
