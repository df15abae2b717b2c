"""The engine's file readers, for `fit`, `evaluate` and `predict`. docs/data.md describes them."""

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


def volumes(
    images: Path,
    labels: Path | None = None,
    classes: int | None = None,
    transforms: Sequence[Transform] = (),
    **settings: Any,
) -> Reader:
    """A sample for each NIfTI, HDF5, Zarr or NumPy file that fits a pattern such as "ct/*.nii.gz".

    Each rank reads only its own part of a file. `settings` are those of `volumes { }`.
    """
    return Reader(
        "volumes",
        data_filename=os.fspath(images),
        label_filename=labels,
        num_labels=classes,
        transforms=transforms,
        volumes=settings,
    )
