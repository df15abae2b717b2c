"""The guide for nnU-Net, through nnU-Net's own commands."""

import runpy
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
import torch
from driver import ROOT
from manual import follow
from nnunetv2.experiment_planning import plan_and_preprocess_api as planning
from nnunetv2.run.run_training import get_trainer_from_args

pytestmark = pytest.mark.filterwarnings("ignore")
NAME = "Dataset001_Balls"


def losses_of(trainer_name):
    torch.manual_seed(0)
    trainer = get_trainer_from_args(NAME, "3d_fullres", 0, trainer_name, device=torch.device("cpu"))
    trainer.initialize()
    scans = torch.randn(2, 1, *trainer.configuration_manager.patch_size)
    steps = [round(1 / scales[0]) for scales in trainer._get_deep_supervision_scales()]
    batch = {"data": scans, "target": [(scans[..., ::n, ::n, ::n] > 0).short() for n in steps]}
    return [float(trainer.train_step(batch)["loss"]) for _ in range(3)], trainer.network


def test_a_compiled_trainer_and_its_models_masks(monkeypatch):
    for name in ("raw", "preprocessed", "results"):
        monkeypatch.setenv(f"nnUNet_{name}", str(Path(name).absolute()))
    monkeypatch.setenv("nnUNet_def_n_proc", "1")
    raw = Path("raw", NAME)
    runpy.run_path(ROOT / "bench/nnunet.py")["write_scans"](raw)
    shutil.copytree(raw / "imagesTr", raw / "imagesTs")
    planning.extract_fingerprints([1], num_processes=1)
    planning.plan_experiments([1])
    planning.preprocess([1], configurations=["3d_fullres"], num_processes=[1])
    monkeypatch.setenv("nnUNet_n_proc_DA", "0")
    follow("docs/guides/nnunet.md")

    (validated,) = Path("results").glob("*/*/fold_0/validation/*.nii.gz")
    theirs, ours = (nibabel.load(x).get_fdata() for x in (validated, f"masks/{validated.name}"))
    assert len(np.unique(theirs)) > 1
    assert np.mean(theirs == ours) > 0.998

    monkeypatch.setenv("nnUNet_extTrainer", "trainers")
    found, network = losses_of("TilewiseTrainer")
    assert network.forward.compilations == 1
    assert found == pytest.approx(losses_of("nnUNetTrainer")[0], abs=1e-3)
