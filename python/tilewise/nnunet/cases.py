"""One case's files, with nnU-Net's axes."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewise import _engine
from tilewise._engine import InputError
from tilewise.lazy_array import LazyArray, affine_of
from tilewise.nnunet.plans import Plans, read_json

type Box = Sequence[tuple[int, int]]

# What nnU-Net takes for the thickness of a 2-D image, in pixels.
IMAGE_THICKNESS = 999


def read(volume: _engine.Volume, box: Box) -> NDArray[np.float32]:
    return np.asarray(LazyArray.of(volume.framed(box)))


def find_cases(folder: Path, ending: str) -> dict[str, list[str]]:
    """The files of each case's channels."""
    if not folder.is_dir():
        raise InputError(f"there is no folder '{folder}'.")
    cases: dict[str, list[str]] = {}
    for path in sorted(folder.iterdir()):
        if path.name.endswith(ending) and not path.name.startswith("."):
            if not (name := re.fullmatch(r"(.+)_\d{4}", path.name.removesuffix(ending))):
                raise InputError(f"'{path}' lacks its channel's number. End it with _0000{ending}.")
            cases.setdefault(name[1], []).append(str(path))
    if not cases:
        raise InputError(f"'{folder}' has no file such as case_0000{ending}.")
    return cases


def volume_of(name: str, shape: Sequence[int], part: Callable[[int, Box], Any]) -> _engine.Volume:
    """A sample of which `part` gives one channel's box of space."""

    def read_box(box: Box) -> NDArray[np.float32]:
        return np.stack([part(channel, box[2:]) for channel in range(*box[1])], dtype=np.float32)[
            None
        ]

    return _engine.Volume.of_function(name, [1, *shape], read_box)


class Case:
    """`channels` are volumes with three axes, whose voxels have the size `spacing`."""

    def __init__(self, paths: Sequence[str], plans: Plans) -> None:
        self._plans = plans
        # The first file, which the prediction follows.
        self.scan = self._open(paths[0])
        rank = len(self.scan.stack.shape)
        space = list(range(2, rank))[:: -1 if self.scan.has_x_first else 1]
        # For each of nnU-Net's axes before their transposition, that of the stack.
        self._stored_axes = [-1] * (5 - rank) + space
        self._axes = [self._stored_axes[axis] for axis in plans.transposition]
        self.stored_spacing = self._spacing(self.scan)
        self.spacing = [self.stored_spacing[axis] for axis in plans.transposition]
        self.channels = self._channels(self.scan)
        for path in paths[1:]:
            self.channels += self.channels_of(path)
        if len(self.channels) != plans.channels:
            raise InputError(
                f"the case has {len(self.channels)} channel(s), and the model {plans.channels}."
            )

    def _open(self, path: str) -> _engine.PredictionFile:
        reader = self._plans.reader
        space = {"NaturalImage2DIO": 2, "Tiff3DIO": 3}.get(reader, 0)
        scan = _engine.PredictionFile(path, "", space, 0, "RAS" * reader.endswith("Reorient"))
        if scan.stack.shape[0] > 1 or len(scan.stack.shape) < 4:
            raise InputError(f"'{path}' is not one image or volume.")
        if reader == "SimpleITKIOWithReorient" and not scan.has_x_first:
            scan = _engine.PredictionFile(path, "", space, 0, "SAR")
        scan.stack = scan.stack.without_nan(None).staged()
        return scan

    def _channels(self, scan: _engine.PredictionFile) -> list[_engine.Volume]:
        space = [(0, extent) for extent in scan.stack.shape[2:]]
        return [
            scan.stack.framed([(0, 1), (channel, channel + 1), *space]).rearranged(self._axes)
            for channel in range(scan.stack.shape[1])
        ]

    def channels_of(self, path: str) -> list[_engine.Volume]:
        """For another file on the same grid."""
        other = self._open(path)
        is_alike = other.stack.shape[2:] == self.scan.stack.shape[2:]
        if not is_alike or not np.allclose(self._spacing(other), self.stored_spacing, rtol=1e-4):
            raise InputError(f"'{path}' and '{self.scan.path}' differ in size or spacing.")
        return self._channels(other)

    def _spacing(self, scan: _engine.PredictionFile) -> list[float]:
        if self._plans.reader == "Tiff3DIO":
            notes = Path(self.scan.path[: -len(self._plans.ending) - 5] + ".json")
            given = read_json(notes) if notes.exists() else {"spacing": [1, 1, 1]}
            spacing = given.get("spacing") if isinstance(given, dict) else None
            is_sound = isinstance(spacing, list) and len(spacing) == 3
            if not is_sound or not all(isinstance(x, int | float) and x > 0 for x in spacing):  # type: ignore[union-attr]
                raise InputError(f"'{notes}' needs three positive lengths as its \"spacing\".")
            return list(spacing)  # type: ignore[arg-type]
        geometry = None if self._plans.reader == "NaturalImage2DIO" else scan.geometry
        known = dict(zip(geometry.axes, geometry.spacing, strict=False)) if geometry else {}
        lengths = [known.get(axis) or 1.0 for axis in self._stored_axes if axis >= 0]
        return [IMAGE_THICKNESS * max(lengths)] * (3 - len(lengths)) + lengths

    def as_stack(self, prediction: _engine.Volume) -> _engine.Volume:
        """From a sample with nnU-Net's axes."""
        space = range(2, len(self.scan.stack.shape))
        return prediction.rearranged([0, 1, *(2 + self._axes.index(axis) for axis in space)])

    def properties(self) -> dict[str, Any]:
        """What nnU-Net's ensembling needs to write a mask."""
        found: dict[str, Any] = {"spacing": self.stored_spacing}
        geometry, reader = self.scan.geometry, self._plans.reader
        if geometry is None or reader in ("Tiff3DIO", "NaturalImage2DIO"):
            return found
        stored = _engine.PredictionFile(self.scan.path, "", 0, 0, "").geometry
        assert stored is not None
        space = len(geometry.axes)
        order = [*range(space)[:: 1 if self.scan.has_x_first else -1], *range(space, 4)]
        affine, original = (affine_of(one)[:, order] for one in (geometry, stored))
        if reader.startswith("Nibabel"):
            return found | {
                "nibabel_stuff": {"original_affine": original, "reoriented_affine": affine}
            }
        lps = (affine[:3] * [[-1], [-1], [1]] if geometry.is_oriented else affine)[:space]
        lengths = self.stored_spacing[::-1][:space]
        letters = ("RL", "AP", "SI")
        return found | {
            "sitk_stuff": {
                "spacing": tuple(lengths),
                "origin": tuple(lps[:, 3].tolist()),
                "direction": tuple((lps[:, :space] / lengths).ravel().tolist()),
                "original_orientation": "".join(
                    letters[row][int(step[row] < 0)]
                    for step in original[:3, :3].T
                    for row in [int(np.abs(step).argmax())]
                ),
            }
        }
