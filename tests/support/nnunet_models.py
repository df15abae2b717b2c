"""Model folders as nnU-Net's training leaves them."""

import json
from pathlib import Path

import numpy as np
import torch
from nnunetv2.utilities.get_network_from_plans import get_network_from_plans

LABELS = {"background": 0, "liver": 1, "lesion": 2}
REGIONS = {"labels": {"background": 0, "all": [1, 2], "core": 2}, "regions_class_order": [1, 2]}


def resampling(kind, order):
    settings = {"is_seg": kind == "seg", "order": order, "order_z": 0, "force_separate_z": None}
    name = f"resampling_fn_{kind}"
    return {name: "resample_data_or_seg_to_shape", f"{name}_kwargs": settings}


def architecture(axes, is_residual, features):
    stages = len(features)
    name = "ResidualEncoderUNet" if is_residual else "PlainConvUNet"
    return {
        "network_class_name": f"dynamic_network_architectures.architectures.unet.{name}",
        "arch_kwargs": {
            "n_stages": stages,
            "features_per_stage": features,
            "conv_op": f"torch.nn.modules.conv.Conv{axes}d",
            "kernel_sizes": [[3] * axes] * stages,
            "strides": [[1] * axes] + [[2] * axes] * (stages - 1),
            "n_blocks_per_stage" if is_residual else "n_conv_per_stage": [2] * stages,
            "n_conv_per_stage_decoder": [2] * (stages - 1),
            "conv_bias": True,
            "norm_op": f"torch.nn.modules.instancenorm.InstanceNorm{axes}d",
            "norm_op_kwargs": {"eps": 1e-5, "affine": True},
            "dropout_op": None,
            "dropout_op_kwargs": None,
            "nonlin": "torch.nn.LeakyReLU",
            "nonlin_kwargs": {"inplace": True},
        },
        "_kw_requires_import": ["conv_op", "norm_op", "dropout_op", "nonlin"],
    }


def save_model(folder, schemes=("CT",), folds=1, plans=None, dataset=None, train=None, **own):
    """`own` changes the configuration, and `plans` and `dataset` the rest of those files.

    The weights are random, unless `train` changes them.
    """
    is_residual, features = own.pop("is_residual", False), own.pop("features", [4, 8])
    patch = own.setdefault("patch_size", [8, 16, 12])
    usual = {
        "preprocessor_name": "DefaultPreprocessor",
        "spacing": [1.5, 0.9, 0.7][-len(patch) :],
        "normalization_schemes": [f"{name}Normalization" for name in schemes],
        "use_mask_for_norm": [False] * len(schemes),
        "architecture": architecture(len(patch), is_residual, features),
    }
    own = (
        usual | resampling("data", 3) | resampling("seg", 1) | resampling("probabilities", 1) | own
    )
    intensities = {"mean": 60, "std": 45, "percentile_00_5": -20, "percentile_99_5": 160}
    plans = {
        "dataset_name": "Dataset001_Test",
        "plans_name": "nnUNetPlans",
        "image_reader_writer": "SimpleITKIO",
        "transpose_forward": [0, 1, 2],
        "label_manager": "LabelManager",
        "configurations": {"base": own, "used": {"inherits_from": "base"}},
        "foreground_intensity_properties_per_channel": dict.fromkeys("012", intensities),
    } | (plans or {})
    plans["transpose_backward"] = np.argsort(plans["transpose_forward"]).tolist()
    names = dict(enumerate(schemes))
    dataset = {"channel_names": names, "labels": LABELS, "file_ending": ".nii.gz"} | (dataset or {})
    outputs = len(dataset.get("regions_class_order", dataset["labels"]))
    inputs = len(schemes) + (outputs - 1) * ("previous_stage" in own)
    for fold in range(folds):
        torch.manual_seed(fold)
        network = get_network_from_plans(*own["architecture"].values(), inputs, outputs, True, True)
        if train:
            train(network)
        checkpoint = {
            "network_weights": network.state_dict(),
            "trainer_name": "nnUNetTrainer",
            "init_args": {"configuration": "used"},
            "inference_allowed_mirroring_axes": tuple(range(len(patch))),
            "logging": {"mean_fg_dice": [np.float32(0.5)], "losses": [np.array(0.25)]},
        }
        Path(folder, f"fold_{fold}").mkdir(parents=True)
        torch.save(checkpoint, Path(folder, f"fold_{fold}/checkpoint_final.pth"))
    for name, contents in (("plans", plans), ("dataset", dataset)):
        Path(folder, f"{name}.json").write_text(json.dumps(contents))
