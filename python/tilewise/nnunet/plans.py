"""What plans.json and dataset.json say about prediction. Their names of code are only looked up."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilewise._engine import InputError

NORMALIZATIONS = ("ZScore", "CT", "No", "RescaleTo01", "RGBTo01")
READERS = (
    *(f"{name}IO{turns}" for name in ("SimpleITK", "Nibabel") for turns in ("", "WithReorient")),
    "Tiff3DIO",
    "NaturalImage2DIO",
)
ANISOTROPY = 3


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read '{path}': {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"'{path}' is not JSON: {error}.") from None


def known(what: str, name: Any, names: Collection[str]) -> str:
    if name not in names:
        raise InputError(f"the model has the {what} {name!r}. Tilewise has {', '.join(names)}.")
    return str(name)


@dataclass(frozen=True)
class Resampling:
    """The orders of interpolation, in general and along the one coarse axis of a thick scan."""

    order: int
    coarse_order: int
    separates: bool | None
    threshold: float

    @classmethod
    def of(cls, configuration: dict[str, Any], kind: str) -> "Resampling":
        functions = [
            "resample_data_or_seg_to_shape",
            *["resample_torch_fornnunet"] * (kind != "seg"),
        ]
        name = known("resampling function", configuration[f"resampling_fn_{kind}"], functions)
        settings = configuration[f"resampling_fn_{kind}_kwargs"]
        orders = settings.get("order", 3), settings.get("order_z", 0)
        if name != functions[0]:
            known("resampling mode", settings.get("mode", "linear"), ["linear"])
            modes = ["nearest-exact", "linear"]
            mode = known("resampling mode", settings.get("aniso_axis_mode", modes[0]), modes)
            orders = 1, modes.index(mode)
        # A spline across the slices, or of the outputs, would need a clip that nothing makes.
        known(f"{kind} resampling order", str(orders[0]), "013" if kind == "data" else "01")
        known(f"{kind} resampling order_z", str(orders[1]), "0" if kind == "seg" else "01")
        threshold = settings.get("separate_z_anisotropy_threshold", ANISOTROPY)
        return cls(*orders, settings.get("force_separate_z", False), threshold)

    def coarse_axis(self, before: Sequence[float], after: Sequence[float]) -> int | None:
        thick = [one for one in (before, after) if max(one) / min(one) > self.threshold]
        if self.separates is not None:
            thick = [before] * self.separates
        if not thick or list(thick[0]).count(max(thick[0])) > 1:
            return None
        return list(thick[0]).index(max(thick[0]))

    def orders(self, coarse_axis: int | None) -> list[int]:
        return [self.coarse_order if axis == coarse_axis else self.order for axis in range(3)]


def _configuration(plans: dict[str, Any], name: str) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for _ in plans["configurations"]:
        own = plans["configurations"][known("configuration", name, plans["configurations"])]
        merged = own | merged
        if "inherits_from" not in own:
            return merged
        name = own["inherits_from"]
    raise InputError("the configurations of the plans inherit from each other in a circle.")


class Plans:
    """Axes are nnU-Net's: those of the file from the slowest on, in the order `transposition`."""

    def __init__(self, plans: dict[str, Any], dataset: dict[str, Any], name: str) -> None:
        self.configuration = own = _configuration(plans, name)
        known("preprocessor", own["preprocessor_name"], ["DefaultPreprocessor"])
        known("label manager", plans.get("label_manager", "LabelManager"), ["LabelManager"])
        self.reader = known("image reader", plans["image_reader_writer"], READERS)
        self.transposition = [int(axis) for axis in plans["transpose_forward"]]
        self.spacing = [float(length) for length in own["spacing"]]
        self.patch = [int(extent) for extent in own["patch_size"]]
        is_sound = (
            len(self.spacing) == len(self.patch) in (2, 3) and min(*self.spacing, *self.patch) > 0
        )
        if sorted(self.transposition) != [0, 1, 2] or not is_sound:
            raise ValueError("its transposition, spacing or patch size is out of range")
        self.is_cascade = own.get("previous_stage") is not None
        self.data, self.logits = (Resampling.of(own, kind) for kind in ("data", "probabilities"))
        self.masks = Resampling.of(own, "seg") if self.is_cascade else None

        self.ending = str(dataset["file_ending"])
        self.channels = len(dataset.get("modality") or dataset["channel_names"])
        schemes = [f"{name}Normalization" for name in NORMALIZATIONS]
        self.schemes = [
            known("normalization", own["normalization_schemes"][channel], schemes).removesuffix(
                "Normalization"
            )
            for channel in range(self.channels)
        ]
        self.uses_mask = [bool(own["use_mask_for_norm"][i]) for i in range(self.channels)]
        intensities = plans.get("foreground_intensity_properties_per_channel")
        intensities = intensities or plans.get("foreground_intensity_properties_by_modality")
        keys = ("percentile_00_5", "percentile_99_5", "mean", "std")
        self.intensities = {
            channel: [float(intensities[str(channel)][key]) for key in keys]  # type: ignore[index]
            for channel, scheme in enumerate(self.schemes)
            if scheme == "CT"
        }

        named = [one for name, one in dataset["labels"].items() if name != "ignore"]
        groups = [[int(x) for x in (one if isinstance(one, list) else [one])] for one in named]
        self.labels = sorted({label for group in groups for label in group})
        has_regions = any(len(group) > 1 for group in groups)
        self.region_labels = list(map(int, dataset["regions_class_order"])) if has_regions else []
        self.outputs = len(self.region_labels or self.labels)
        self.inputs = self.channels + self.is_cascade * (len(self.labels) - 1)
