"""Helpers for layers' settings."""

from tilewise.graph import require_known

_AXES = ("sample", "depth", "height", "width", "channel", "filter")


def get_parallel_strategy_args(**groups: int) -> dict[str, int]:
    """A layer's `parallel_strategy`, such as `depth_groups=2`. Every other axis gets one group."""
    strategy = {f"{axis}_groups": 1 for axis in _AXES}
    require_known(groups, strategy, "get_parallel_strategy_args")
    return strategy | groups
