"""Builds a model's networks, without running any code that its folder has or names."""

import pickle
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from dynamic_network_architectures.architectures import unet

from tilewise._engine import InputError
from tilewise.display import notify
from tilewise.nnunet.plans import Plans, known, read_json

ARCHITECTURES = ("PlainConvUNet", "ResidualEncoderUNet", "ResidualUNet")
# nnU-Net's own trainers, whose networks are those of the plans, at most with batch norms.
USUAL_TRAINERS = re.compile(
    r"nnUNetTrainer(_\d+epochs?|_?(No|DA|BN|Adam|Adan|Vanilla|Cos|CE|Dice|TopK|only|warm|no)\w*)*"
)


def _read_checkpoint(path: Path) -> Any:
    """A checkpoint's log has NumPy's scalars and arrays, of either major version."""
    makers = (np.float32().__reduce__()[0], np.empty(0).__reduce__()[0])
    allowed = [
        np.dtype,
        np.ndarray,
        *(type(np.dtype(code)) for code in "?bBhHiIlLefd"),
        *(
            (maker, f"numpy.{core}.multiarray.{maker.__name__}")  # type: ignore[union-attr]
            for maker in makers
            for core in ("core", "_core")
        ),
    ]
    if not path.is_file():
        folds = ", ".join(sorted(one.name[5:] for one in path.parent.parent.glob("fold_*")))
        raise InputError(
            f"there is no '{path}'. Choose with -f among the folds: {folds or 'none'}."
        )
    try:
        with torch.serialization.safe_globals(allowed):
            return torch.load(path, "cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError as error:
        named = re.search(r"GLOBAL ([\w.]+)", str(error))
        cause = f"would run {named[1]}" if named else "is not plain data"
        raise InputError(f"'{path}' {cause}. Tilewise runs no code from a model.") from None
    except (RuntimeError, OSError, EOFError):
        raise InputError(f"'{path}' is truncated, or is no checkpoint. Copy it again.") from None


def _layer_class(name: str | None) -> Any:
    if name is None:
        return None
    found = getattr(torch.nn, name.rpartition(".")[2], None)
    is_layer = isinstance(found, type) and issubclass(found, torch.nn.Module)
    if not (is_layer and name.startswith("torch.nn.")):
        raise InputError(f"the model has the layer {name!r}. Tilewise takes only torch.nn's.")
    return found


def _architecture_of_old_plans(own: dict[str, Any]) -> dict[str, Any]:
    """Before version 2.3, plans had these fields, and the trainer had the rest."""
    stages, axes = own["n_conv_per_stage_encoder"], len(own["patch_size"])
    base, most = own["UNet_base_num_features"], own["unet_max_num_features"]
    is_plain = own["UNet_class_name"] == "PlainConvUNet"
    return {
        "network_class_name": own["UNet_class_name"],
        "arch_kwargs": {
            "n_stages": len(stages),
            "features_per_stage": [min(base << i, most) for i in range(len(stages))],
            "conv_op": f"torch.nn.Conv{axes}d",
            "kernel_sizes": own["conv_kernel_sizes"],
            "strides": own["pool_op_kernel_sizes"],
            "n_conv_per_stage" if is_plain else "n_blocks_per_stage": stages,
            "n_conv_per_stage_decoder": own["n_conv_per_stage_decoder"],
            "conv_bias": True,
            "norm_op": f"torch.nn.InstanceNorm{axes}d",
            "norm_op_kwargs": {"affine": True},
            "nonlin": "torch.nn.LeakyReLU",
        },
        "_kw_requires_import": ["conv_op", "norm_op", "nonlin"],
    }


class _OnOneSlice(torch.nn.Module):  # type: ignore[misc]
    """A 2-D network, for windows that are one slice thick."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Any) -> Any:
        return self.network(x[:, :, 0])[:, :, None]


def _network(plans: Plans, weights: dict[str, Any], path: Path) -> Any:
    own = plans.configuration
    architecture = own.get("architecture") or _architecture_of_old_plans(own)
    package, _, name = architecture["network_class_name"].rpartition(".")
    if package and not package.startswith("dynamic_network_architectures."):
        name = architecture["network_class_name"]
    settings = architecture["arch_kwargs"] | {"deep_supervision": False}
    settings |= {key: _layer_class(settings[key]) for key in architecture["_kw_requires_import"]}
    weights = {key.removeprefix("_orig_mod."): value for key, value in weights.items()}
    # The trainer nnUNetTrainerBN swaps the norms, and the plans do not say so.
    if any(key.endswith("running_mean") for key in weights) and not (
        settings.get("norm_op_kwargs") or {}
    ).get("track_running_stats"):
        settings["norm_op"] = getattr(torch.nn, f"BatchNorm{len(plans.patch)}d")
    with torch.device("meta"):
        kind = getattr(unet, known("network", name, ARCHITECTURES))
        network = kind(input_channels=plans.inputs, num_classes=plans.outputs, **settings)
    try:
        network.load_state_dict(weights, assign=True)
    except RuntimeError as error:
        raise InputError(
            f"the weights of '{path}' do not fit the plans' network, so its trainer has built "
            f"another. {str(error).splitlines()[1].strip()[:200]}"
        ) from None
    return network if len(plans.patch) == 3 else _OnOneSlice(network)


def load_model(
    folder: Path, folds: Sequence[str], checkpoint: str
) -> tuple[Plans, list[Any], list[int]]:
    """Also returns each fold's network, and the axes of space that they may be mirrored along."""
    files = [read_json(folder / name) for name in ("plans.json", "dataset.json")]
    paths = [folder / f"fold_{fold}" / checkpoint for fold in folds]
    stored = list(map(_read_checkpoint, paths))
    try:
        plans = Plans(files[0], files[1], stored[0]["init_args"]["configuration"])
        pairs = zip(stored, paths, strict=True)
        networks = [_network(plans, one["network_weights"], path) for one, path in pairs]
        axes = stored[0].get("inference_allowed_mirroring_axes") or ()
        if not USUAL_TRAINERS.fullmatch(trainer := stored[0]["trainer_name"]):
            notify(f"the trainer {trainer} is not run, so the network is that of the plans")
        return plans, networks, [axis + 3 - len(plans.patch) for axis in axes]
    except InputError:
        raise
    except (
        LookupError,
        TypeError,
        ValueError,
        OverflowError,
        AttributeError,
        AssertionError,
    ) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"'{folder}' is not a model of nnU-Net v2: {cause}.") from None
