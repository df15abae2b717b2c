"""The same as `lbann.launcher`."""

from tilewise.lbann.launcher import make_batch_script, run

__all__ = ["make_batch_script", "run"]
