"""The options of `tilewise.compile` and `tilewise.plan`, checked."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from tilewise import _engine
from tilewise._engine import InputError
from tilewise.graph import require_known

MESH_AXES = ("sample", "channel", "filter", "depth", "height", "width")
# The axis of the first input that each mesh axis shards.
INPUT_AXES = {"sample": 0, "channel": 1, "depth": -3, "height": -2, "width": -1}
ONE_RANK = (1,) * len(MESH_AXES)
MOST_RANKS = 1 << 20
STORAGE = {
    None: "float32",
    "fp32": "float32",
    "tf32": "float32",
    "bf16": "bfloat16",
    "fp16": "float16",
}


class ModuleOptions(TypedDict, total=False):
    split: Mapping[str, int] | str | None
    threads: int | None
    memory_limit: int | str | None
    precision: Literal["fp32", "tf32", "bf16", "fp16"] | None
    exact_convolution: bool


@dataclass(frozen=True)
class Settings:
    # The ranks along each of `MESH_AXES`, or None if the user has named none.
    mesh: tuple[int, ...] | None = None
    chooses_split: bool = False
    threads: int | None = None
    memory_limit: int | None = None
    precision: str | None = None
    exact_convolution: bool = False

    @property
    def ranks(self) -> int | None:
        return self.mesh and math.prod(self.mesh)  # type: ignore[return-value]

    def require_fit(self, shape: Sequence[int]) -> None:
        """`shape` is that of the first input."""
        parts = [1] * len(shape)
        for name, ranks in zip(MESH_AXES, self.mesh or (), strict=False):
            if ranks == 1 or name not in INPUT_AXES:
                continue
            axis = INPUT_AXES[name]
            start = f"the split {format_mesh(self.mesh or ())} does not fit the first input"
            if not -len(shape) <= axis < len(shape):
                raise InputError(f"{start}: the shape {tuple(shape)} has no {name}. Name another.")
            parts[axis] *= ranks
            if shape[axis] < parts[axis]:
                raise InputError(
                    f"{start}: the shape {tuple(shape)} has {shape[axis]} along its {name}, for "
                    f"{parts[axis]} ranks. Use fewer, or another axis."
                )


def format_mesh(mesh: Sequence[int]) -> str:
    named = [f"{name}={ranks}" for name, ranks in zip(MESH_AXES, mesh, strict=True) if ranks > 1]
    return ",".join(named) or "none"


def count_of(name: str, value: Any, most: int = MOST_RANKS) -> int:
    is_whole = hasattr(value, "__index__") and not isinstance(value, bool)
    if not is_whole or not 1 <= operator.index(value) <= most:
        raise InputError(f"{name} is {value!r}. Use a whole number from 1 to {most}.")
    return operator.index(value)


def _mesh_of(split: Any) -> tuple[int, ...]:
    if isinstance(split, str):
        pairs = [[word.strip() for word in part.partition("=")[::2]] for part in split.split(",")]
        if all(ranks.isdecimal() for _, ranks in pairs) and len(dict(pairs)) == len(pairs):
            split = {name: int(ranks) for name, ranks in pairs}
    if not isinstance(split, Mapping):
        raise InputError(f"split is {split!r}. Use 'auto', or ranks by axis, as in {{'depth': 2}}.")
    for name in split.keys() - MESH_AXES:
        raise InputError(f"split has the axis {name!r}. Use {', '.join(MESH_AXES)}.")
    mesh = tuple(count_of(f"the split's {name}", split.get(name, 1)) for name in MESH_AXES)
    count_of("the split's number of ranks", math.prod(mesh))
    return mesh


def _bytes_of(limit: Any) -> int:
    found = _engine.parse_bytes(limit) if isinstance(limit, str) else limit
    if isinstance(found, bool) or not isinstance(found, int | float) or not 1 <= found < 1 << 62:
        raise InputError(f"memory_limit is {limit!r}. Use bytes, or a size such as '8GiB'.")
    return int(found)


def settings_of(options: Mapping[str, Any], user: str) -> Settings:
    require_known(options, ModuleOptions.__annotations__, user)
    split, threads, limit, precision = map(
        options.get, ("split", "threads", "memory_limit", "precision")
    )
    if precision not in STORAGE:
        raise InputError(f"precision is {precision!r}. Use fp32, tf32, bf16 or fp16.")
    return Settings(
        None if split is None or split == "auto" else _mesh_of(split),
        split == "auto",
        None if threads is None else count_of("threads", threads, 4096),
        None if limit is None else _bytes_of(limit),
        precision,
        bool(options.get("exact_convolution")),
    )
