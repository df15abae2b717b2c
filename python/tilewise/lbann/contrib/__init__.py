"""What LBANN has for its authors' sites, without the sites' own settings."""

from tilewise.lbann.contrib import args, launcher

__all__ = ["args", "launcher"]
