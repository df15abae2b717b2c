"""`tilewise.predict`: from files of scans to files of predictions."""

import contextlib
import os
import secrets
import shutil
import tempfile
from collections.abc import Sequence
from typing import Any, Literal, Unpack

import numpy as np

from tilewise import _engine
from tilewise._engine import InputError
from tilewise.adoption import require_module
from tilewise.display import listening, showing_progress
from tilewise.model import Model
from tilewise.module_settings import ModuleOptions
from tilewise.options import Options, Path, as_flags
from tilewise.prediction_request import PredictionRequest


def predict(
    module: Any,
    input: Path | Sequence[Path],
    output: Path,
    *,
    window: int | Sequence[int] | None = None,
    overlap: float | Sequence[float] | None = None,
    blend: Literal["constant", "gaussian"] | None = None,
    mirror: bool | int | Sequence[int] = False,
    spacing: float | Sequence[float] | None = None,
    orientation: str | None = None,
    classes: bool = False,
    preview: Path | None = None,
    key: str = "",
    replace_nan: float | None = None,
    overwrite: bool = False,
    progress: bool = True,
    **options: Unpack[ModuleOptions],
) -> None:
    """Applies a PyTorch module, a Tilewise model, or a list of either as an ensemble.

    `input` is a file, a pattern with `*`, a folder of scans, or a list of those. `output` is a
    file, in which `*` stands for each scan's name, or a folder. Without a `window` the result is
    that of the whole volume. With one it is that of MONAI's `sliding_window_inference`. The other
    options are those of `compile`. docs/guides/predict.md is the guide.
    """
    members = list(module) if isinstance(module, list | tuple) else [module]
    if not members:
        raise InputError("the ensemble is empty.")
    request = PredictionRequest.of(
        input,
        output,
        preview,
        window=window,
        overlap=overlap,
        blend=blend,
        mirror=mirror,
        spacing=spacing,
        orientation=orientation or "",
        classes=bool(classes),
        key=key,
        replace_nan=replace_nan,
        overwrite=bool(overwrite),
        progress=progress,
    )
    if all(isinstance(one, Model) for one in members):
        return _predict_with_models(members, request, options)
    for one in members:
        require_module(one, "predict")
    from tilewise.pytorch.predicting import predict_with_modules

    return predict_with_modules(members, request, options)


def _predict_with_models(models: list[Model], request: PredictionRequest, options: Any) -> None:
    """Runs the program's command on saved copies, which have their readers' transforms."""
    if request.orientation:
        raise InputError(
            "a model turns scans as its reader did in training. Leave out orientation."
        )
    if len(layers := {one.output_layer for one in models}) > 1:
        raise InputError(f"the models end in the layers {sorted(layers)}. Give them one name.")
    settings = {**models[0].options, **options}
    if request.replace_nan is not None:
        settings["replace_nan"] = request.replace_nan
    flags = [*as_flags(settings, Options, "predict"), *request.flags(), f"--layer={layers.pop()}"]
    with contextlib.ExitStack() as stack:
        folder = _shared_folder(request.output, stack)
        for number, model in enumerate(models):
            model.save(f"{folder}/{number}")
            flags.append(f"--checkpoint={folder}/{number}")
        listener = stack.enter_context(listening())
        display = stack.enter_context(showing_progress(request.progress))
        listener.line = lambda line: None if line.startswith("Tilewise ") else display.line(line)
        listener.fraction = display.fraction
        _engine.predict_files(flags, listener)


def _shared_folder(output: str, stack: contextlib.ExitStack) -> str:
    """A temporary folder that all ranks see. Under a launcher that is one near the output."""
    if not _engine.has_launcher() or _engine.size() == 1:
        return stack.enter_context(tempfile.TemporaryDirectory())
    token = np.frombuffer(secrets.token_bytes(8), np.uint8).copy()
    _engine.broadcast([(token.ctypes.data, token.nbytes)])
    parent = os.path.dirname(output.partition("*")[0])
    folder = os.path.join(parent, f".tilewise-{token.tobytes().hex()}")
    if _engine.rank() == 0:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
    return folder
