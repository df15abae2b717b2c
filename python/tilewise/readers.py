"""The engine's file readers, for `fit`, `evaluate` and `predict`.

docs/reference/data.md describes them.
"""

import copy
import os
from collections.abc import Sequence
from typing import Any

from tilewise.options import Path
from tilewise.schema import new_message
from tilewise.settings import Transform, fill


class Reader:
    """Any reader by its name, with its fields: `Reader("csv", data_filename=...)`."""

    def __init__(self, name: str, **fields: Any) -> None:
        if taken := fields.keys() & {"role", "shuffle"}:
            raise TypeError(
                f"a Reader takes no {min(taken)}, since the call that reads it sets that."
            )
        self.message = fill(new_message("Reader"), {"name": name, **fields})
        if not (self.message.absolute_sample_count or self.message.fraction_of_data_to_use):
            self.message.fraction_of_data_to_use = 1
        self._has_own_transforms = fields.get("transforms") is not None

    def following(self, trained: Any, with_transforms: bool = True) -> "Reader":
        """Returns a copy that inherits any unset preprocessing from the reader `trained`."""
        other = copy.copy(self)
        other.message = message = copy.deepcopy(self.message)
        if message.name == "volumes" and not message.volumes.orientation:
            message.volumes.orientation = trained.volumes.orientation
        if with_transforms and not self._has_own_transforms:
            message.transforms.extend(trained.transforms)
        if trained.HasField("replace_nan") and not message.HasField("replace_nan"):
            message.replace_nan.CopyFrom(trained.replace_nan)
        return other


def volumes(
    images: Path | Sequence[Path],
    labels: Path | Sequence[Path] | None = None,
    classes: int | None = None,
    transforms: Sequence[Transform] | None = None,
    **settings: Any,
) -> Reader:
    """One sample per file that matches a pattern such as "ct/*.nii.gz", or that is in a list.

    Each rank reads only its own part of a file. `settings` are those of `volumes { }`. Outside
    training, `transforms` default to those of the training reader.
    """
    patterns = {}
    for field, files in {"data": images, "label": labels}.items():
        if isinstance(files, str | os.PathLike):
            patterns[f"{field}_filename"] = os.fspath(files)
        elif files is not None:
            settings[f"{field}_files"] = [os.fspath(one) for one in files]
    return Reader(
        "volumes", **patterns, num_labels=classes, transforms=transforms, volumes=settings
    )
