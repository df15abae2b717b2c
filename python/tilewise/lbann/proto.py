"""Writes experiment files."""

import os
from typing import Any

from tilewise import _engine, options
from tilewise.schema import as_text
from tilewise.settings import build


def save_prototext(
    filename: options.Path, binary: bool = False, *, overwrite: bool = False, **parts: Any
) -> None:
    """Writes an experiment. `parts` may be `trainer`, `model`, `data_reader` and `optimizer`."""
    experiment = build("LbannPB", **parts)
    if not experiment.HasField("optimizer"):
        experiment.optimizer.no_optimizer.SetInParent()
    contents = experiment.SerializeToString() if binary else as_text(experiment).encode()
    _engine.write_output(os.fspath(filename), contents, overwrite)
