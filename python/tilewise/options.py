"""Keyword arguments that become the program's flags."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from tilewise.graph import require_known

type Path = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """Where and how a model runs. Each key sets the flag of that name, and None omits the flag."""

    split: str | Mapping[str, int] | None
    device: Literal["cpu", "gpu"] | None
    precision: Literal["fp32", "tf32", "bf16", "fp16"] | None
    threads: int | None
    memory_limit: int | str | None
    shard_weights: bool
    exact_convolution: bool
    replace_nan: float | None
    load_on_all_ranks: bool
    # Any other flags, as on the command line.
    flags: Sequence[str]


class FitOptions(Options, total=False):
    checkpoint_dir: Path | None
    tensorboard: Path | None
    metrics_csv: Path | None
    trace: Path | None
    profile: bool
    overwrite: bool


def as_flags(options: Mapping[str, Any], kind: type, user: str) -> list[str]:
    require_known(options, kind.__annotations__, user)
    flags = []
    for name, value in options.items():
        # LBANN's flags have underscores, and Tilewise's own have hyphens.
        flag = f"--{name if name == 'checkpoint_dir' else name.replace('_', '-')}"
        if name == "flags":
            flags += [value] if isinstance(value, str) else list(value)
        elif isinstance(value, Mapping):
            flags.append(f"{flag}={','.join(f'{axis}={ranks}' for axis, ranks in value.items())}")
        elif value is True:
            flags.append(flag)
        elif value is not None and value is not False:
            flags.append(f"{flag}={value}")
    return flags
