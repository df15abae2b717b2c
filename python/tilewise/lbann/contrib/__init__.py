"""LBANN's `contrib` package, without its site-specific settings."""

from tilewise.lbann.contrib import args, hyperparameter, launcher, lc, models, modules

__all__ = ["args", "hyperparameter", "launcher", "lc", "models", "modules"]
