"""The arguments of `tilewise.predict`, checked."""

import numbers
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewise._engine import InputError


def _numbers(name: str, given: Any, kind: type) -> list[Any]:
    """One number, or one for each axis. The engine checks their values."""
    items = np.ravel(given).tolist()
    wanted = numbers.Integral if kind is int else numbers.Real
    if not items or not all(isinstance(x, wanted) and not isinstance(x, bool) for x in items):
        what = "whole number" if kind is int else "number"
        raise InputError(f"{name} is {given!r}. Give one {what}, or one for each axis of space.")
    return [kind(x) for x in items]


@dataclass(frozen=True)
class PredictionRequest:
    inputs: list[str]
    output: str
    preview: str
    # Each of these two is empty if it is not given.
    window: list[int]
    spacing: list[float]
    overlap: list[float]
    blend: str
    # The axes of space, or None for all.
    mirror: list[int] | None
    orientation: str
    classes: bool
    key: str
    replace_nan: float | None
    overwrite: bool
    progress: bool

    @classmethod
    def of(cls, inputs: Any, output: Any, preview: Any, **given: Any) -> "PredictionRequest":
        window, overlap, blend, mirror, spacing = map(
            given.pop, ("window", "overlap", "blend", "mirror", "spacing")
        )
        if window is None and (overlap is not None or blend is not None):
            raise InputError("overlap and blend are for sliding windows. Give a window too.")
        if blend not in (None, "constant", "gaussian"):
            raise InputError(f"blend is {blend!r}. Use 'constant' or 'gaussian'.")
        is_flag = mirror is None or isinstance(mirror, bool) or np.size(mirror) == 0
        return cls(
            [os.fspath(inputs)]
            if isinstance(inputs, str | os.PathLike)
            else list(map(os.fspath, inputs)),
            os.fspath(output),
            "" if preview is None else os.fspath(preview),
            [] if window is None else _numbers("window", window, int),
            [] if spacing is None else _numbers("spacing", spacing, float),
            [0.25] if overlap is None else _numbers("overlap", overlap, float),
            blend or "constant",
            (None if mirror is True else []) if is_flag else _numbers("mirror", mirror, int),
            **given,
        )

    def mirror_axes(self, space: int) -> list[int]:
        return list(range(space)) if self.mirror is None else self.mirror

    def flags(self) -> list[str]:
        """For `tilewise predict`."""
        lists: dict[str, Any] = {"spacing": self.spacing, "mirror": self.mirror}
        if self.window:
            lists |= {"window": self.window, "overlap": self.overlap, "blend": [self.blend]}
        texts = {"output": self.output, "preview": self.preview, "input-key": self.key}
        switches = {
            "classes": self.classes,
            "overwrite": self.overwrite,
            "backup": not self.overwrite,
            "mirror": self.mirror is None,
        }
        return [
            *(f"--input={path}" for path in self.inputs),
            *(f"--{name}={','.join(map(str, items))}" for name, items in lists.items() if items),
            *(f"--{name}={text}" for name, text in texts.items() if text),
            *(f"--{name}" for name, is_set in switches.items() if is_set),
        ]
