"""Predicts a folder of cases as nnU-Net does."""

import argparse
import functools
import json
import math
import pickle
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import special

from tilewise import _engine
from tilewise._engine import InputError
from tilewise.display import Display, showing_progress
from tilewise.module_settings import settings_of
from tilewise.nnunet.cases import Box, Case, find_cases, read, volume_of
from tilewise.nnunet.networks import load_model
from tilewise.nnunet.preprocessing import Preprocessed, slabs
from tilewise.pytorch.inference import evaluating
from tilewise.pytorch.predicting import digest_of, write_prediction
from tilewise.pytorch.ranks import job_size
from tilewise.pytorch.windows import Readout, WindowPredictor


def window_grid(
    shape: Sequence[int], size: Sequence[int], step: float, is_flat: bool
) -> _engine.WindowGrid:
    """Evenly spread, with nnU-Net's Gaussian in half precision. A flat one takes each slice."""
    starts, weights = [], np.full((), 10.0)
    for axis, (extent, own) in enumerate(zip(shape, size, strict=True)):
        count = extent if is_flat and axis == 0 else math.ceil((extent - own) / (own * step)) + 1
        spread = (
            [round((extent - own) / (count - 1) * i) for i in range(count)] if extent > own else []
        )
        starts.append(spread or [-((own - extent) // 2)])
        weights = weights[..., None] * np.exp(-0.5 * ((np.arange(own) - own // 2) * 8 / own) ** 2)
    halves = weights.astype(np.float16)
    return _engine.WindowGrid(size, starts, halves.clip(halves[halves > 0].min()).ravel().tolist())


class _Folder:
    def __init__(self, flags: argparse.Namespace, display: Display) -> None:
        self._flags, self._display = flags, display
        self.plans, self.networks, axes = load_model(Path(flags.m), flags.f, flags.chk)
        if self.plans.is_cascade != bool(flags.prev_stage_predictions):
            kind = "needs" if self.plans.is_cascade else "is no cascade, and so takes no"
            raise InputError(f"the model {kind} -prev_stage_predictions.")
        self._mirrors = _engine.mirrorings([] if flags.disable_tta else axes, 3)
        self._size = [1] * (3 - len(self.plans.patch)) + self.plans.patch
        options = {name: getattr(flags, name) for name in ("threads", "memory_limit", "precision")}
        if flags.device == "cuda":
            if not torch.cuda.is_available():
                raise InputError("-device is cuda, but PyTorch finds no GPU. Use cpu.")
            self.networks = [network.cuda() for network in self.networks]
            # nnU-Net runs under autocast there.
            options["precision"] = flags.precision or "fp16"
        self._settings = settings_of(options, "tilewise.nnunet")
        self.job = _engine.PredictionJob(job_size() > 1, flags.overwrite)

    @functools.cached_property
    def _windows(self) -> WindowPredictor:
        return WindowPredictor(
            self.networks, [self.plans.inputs, *self._size], self._settings, sums_in_half=True
        )

    def tasks(self) -> list[_engine.PredictionTask]:
        flags, ending, tasks = self._flags, self.plans.ending, []
        for name, paths in find_cases(Path(flags.i), ending).items():
            output = Path(flags.o, name + ending)
            wanted = [output, *[Path(flags.o, f"{name}.npz")] * flags.save_probabilities]
            if flags.continue_prediction and all(map(Path.exists, wanted)):
                continue
            if self.plans.is_cascade:
                paths.append(str(Path(flags.prev_stage_predictions, name + ending)))
            preview = str(Path(flags.preview, f"{name}.png")) if flags.preview else ""
            tasks.append(_engine.PredictionTask(paths, str(output), preview))
        return tasks

    def predict(self, task: _engine.PredictionTask) -> None:
        plans, flags, paths = self.plans, self._flags, task.inputs
        previous = paths.pop() if plans.is_cascade else None
        case = Case(paths, plans)
        ready = Preprocessed(case, plans, case.channels_of(previous)[0] if previous else None)
        if flags.verbose:
            self._display.line(
                f"{paths[0]}: cropped to {ready.cropped}, and resampled from the spacing "
                f"{case.spacing} to {ready.shape} at {ready.spacing}"
            )
        orders = plans.logits.orders(plans.logits.coarse_axis(ready.spacing, case.spacing))
        result, _ = self._windows.predict(
            ready.stack,
            window_grid(ready.shape, self._size, flags.step_size, len(plans.patch) == 2),
            self._mirrors,
            Readout(ready.cropped, orders, not flags.save_probabilities, plans.region_labels),
            functools.partial(self._display.fraction, paths[0]),
        )
        shape = case.channels[0].shape
        whole = [(-begin, n - begin) for (begin, _), n in zip(ready.box, shape, strict=True)]
        stem = task.output.removesuffix(plans.ending)
        if flags.save_probabilities:
            self._save_probabilities(stem, case, result, ready.box, whole)
            result = volume_of(
                paths[0], [1, *ready.cropped], functools.partial(self._classes, result)
            )
        if plans.reader == "Tiff3DIO":
            self.write(f"{stem}.json", json.dumps({"spacing": case.stored_spacing}).encode())
        mask = case.as_stack(result.framed([(0, 1), (0, 1), *whole]))
        largest = max(plans.region_labels, default=plans.outputs - 1)
        write_prediction(self.job, case.scan, task, mask, largest, self._display)

    def _classes(self, logits: _engine.Volume, _channel: int, box: Box) -> Any:
        found = np.zeros([end - begin for begin, end in box], np.float32)
        greatest = np.full_like(found, 0 if self.plans.region_labels else -np.inf)
        for i, label in enumerate(self.plans.region_labels or range(self.plans.outputs)):
            own = read(logits, [(0, 1), (i, i + 1), *box])[0, 0]
            found[own > greatest] = label
            greatest = greatest if self.plans.region_labels else np.maximum(greatest, own)
        return found

    def _save_probabilities(
        self, stem: str, case: Case, logits: _engine.Volume, kept: Box, whole: Box
    ) -> None:
        """As `numpy.savez_compressed` would, a slab at a time."""
        outputs, has_regions = self.plans.outputs, bool(self.plans.region_labels)

        def channel(i: int, box: Box) -> Any:
            return read(logits, [(0, 1), (i, i + 1), *box])[0, 0]

        def total(box: Box) -> Any:
            return functools.reduce(np.logaddexp, (channel(i, box) for i in range(outputs)))

        totals = (
            None
            if has_regions
            else _engine.Volume.of_function(stem, logits.shape[2:], total).staged()
        )

        def probability(i: int, box: Box) -> Any:
            if totals is None:
                return special.expit(channel(i, box))
            # The padding is 0, and the background's is to be 1.
            return np.exp(channel(i, box) - read(totals, box)) - (i == 0)

        back = [2 + self.plans.transposition.index(axis) for axis in range(3)]
        volume = volume_of(stem, logits.shape[1:], probability)
        volume = volume.framed([(0, 1), (0, outputs), *whole]).rearranged([1, *back])

        def write(path: str) -> None:
            with (
                zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
                archive.open("probabilities.npy", "w", force_zip64=True) as file,
            ):
                header = {"descr": "<f4", "fortran_order": False, "shape": tuple(volume.shape)}
                np.lib.format.write_array_header_1_0(file, header)
                for i in range(outputs):
                    for box in slabs(volume.shape[1:]):
                        file.write(read(volume, [(i, i + 1), *box]) + (i == 0 and not has_regions))

        self.job.commit(f"{stem}.npz", write)
        properties = case.properties() | {
            "shape_before_cropping": tuple(case.channels[0].shape),
            "bbox_used_for_cropping": list(map(list, kept)),
            "shape_after_cropping_and_before_resampling": tuple(logits.shape[2:]),
        }
        self.write(f"{stem}.pkl", pickle.dumps(properties))

    def write(self, path: str, contents: bytes) -> None:
        def write(draft: str) -> None:
            Path(draft).write_bytes(contents)

        if not (Path(path).is_file() and Path(path).read_bytes() == contents) or job_size() > 1:
            self.job.commit(path, write)


def predict_folder(flags: argparse.Namespace) -> None:
    with showing_progress(True, shows_fractions=not flags.disable_progress_bar) as display:
        folder = _Folder(flags, display)
        tasks = folder.tasks()
        Path(flags.o).mkdir(parents=True, exist_ok=True)
        # nnU-Net's postprocessing and ensembling read these beside the masks.
        files = {name: Path(flags.m, name).read_bytes() for name in ("plans.json", "dataset.json")}
        for name, contents in files.items():
            if not (flags.continue_prediction and Path(flags.o, name).exists()):
                folder.write(str(Path(flags.o, name)), contents)
        how = (
            flags.step_size,
            flags.disable_tta,
            flags.save_probabilities,
            flags.precision,
            flags.device,
        )
        with evaluating(folder.networks):
            recipe = f"{digest_of(folder.networks)} {files} {how}"
            folder.job.run(tasks, recipe, display.line, folder.predict)
