"""Writes experiment files."""

from pathlib import Path
from typing import Any

from tilewise import options
from tilewise.schema import as_text
from tilewise.settings import build


def save_prototext(filename: options.Path, binary: bool = False, **parts: Any) -> None:
    """`parts` are among `trainer`, `model`, `data_reader` and `optimizer`."""
    experiment = build("LbannPB", **parts)
    if not experiment.HasField("optimizer"):
        experiment.optimizer.no_optimizer.SetInParent()
    contents = experiment.SerializeToString() if binary else as_text(experiment).encode()
    Path(filename).write_bytes(contents)
