"""The same as `lbann.launcher`: no site gets settings of its own."""

import os

from tilewise.lbann.contrib.lc import paths
from tilewise.lbann.launcher import make_batch_script, run

__all__ = ["compute_center", "is_lc_center", "make_batch_script", "run"]


def is_lc_center() -> bool:
    """Scripts ask this to learn whether `lbann.contrib.lc.paths` can find their data."""
    return bool(os.environ.get(paths.VARIABLE))


def compute_center() -> str:
    return "lc" if is_lc_center() else "unknown"
