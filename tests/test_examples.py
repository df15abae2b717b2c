"""The examples train, and give the same objectives on any split."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from driver import ROOT, launch, objectives, run_files, write_idx
from manual import follow

LENET = f"--prototext={ROOT}/examples/lenet/lenet.prototext"
UNET = f"--prototext={ROOT}/examples/unet3d/unet3d.prototext"
FASHION = Path("/usr/share/datasets/fashion-mnist")
MRI = Path("/usr/share/mricron/templates/ch2.nii.gz")
whole_run = pytest.mark.skipif("TILEWISE_SANITIZED" in os.environ, reason="too slow when sanitized")


def test_lenet_agrees_across_splits_with_shuffling_and_dropout():
    random = np.random.default_rng(4)
    for prefix, count in [("train", 340), ("t10k", 10)]:
        write_idx(f"{prefix}-images-idx3-ubyte.gz", random.integers(0, 256, (count, 28, 28)))
        write_idx(f"{prefix}-labels-idx1-ubyte.gz", random.integers(0, 10, count))
    flags = [LENET, "--data_filedir=.", "--num_epochs=1"]
    alone = objectives(run_files(*flags))
    assert alone == objectives(run_files(*flags))
    for ranks, split in [(2, "sample=2"), (3, "sample=3"), (4, "channel=2,width=2")]:
        shared = objectives(run_files(*flags, f"--split={split}", ranks=ranks))
        np.testing.assert_allclose(shared[:5], alone[:5], atol=1e-4)


@whole_run
@pytest.mark.skipif(not FASHION.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_lenet_reaches_88_percent_on_fashion_mnist():
    assert run_files(LENET, "--threads=1")["metrics"]["test"]["accuracy"] >= 88


@whole_run
@pytest.mark.skipif(not FASHION.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_the_manuals_commands():
    flags = "--num_epochs=1 --data_reader_fraction=0.05"
    assert "Predicted step" in follow("docs/reference/command-line.md", flags)


def test_the_fourier_operator_learns_and_agrees_across_splits():
    launch([sys.executable, ROOT / "examples/fno/make_fields.py"])
    flags = [f"--prototext={ROOT}/examples/fno/fno.prototext"]
    shared = run_files(*flags, "--split=height=2", ranks=2)
    assert shared["metrics"]["test"]["error"] < 0.02 * np.load("test.npz")["responses"].var()
    for ranks, split in [(1, "sample=1"), (4, "channel=2,width=2")]:
        other = run_files(*flags, f"--split={split}", "--num_epochs=1", ranks=ranks)
        np.testing.assert_allclose(objectives(other), objectives(shared)[:32], rtol=1e-3)


def test_the_unet_agrees_across_splits_in_less_memory():
    launch([sys.executable, ROOT / "examples/unet3d/make_volumes.py"])
    flags = [UNET, "--data_reader_fraction=0.125", "--num_epochs=1"]
    alone = run_files(*flags)
    shared = run_files(*flags, "--split=depth=2,height=2", "--poison", ranks=4)
    np.testing.assert_allclose(objectives(shared), objectives(alone), atol=1e-4)
    assert shared["planned_bytes"] < 0.4 * alone["planned_bytes"]


@whole_run
def test_the_demo_learns():
    launch([sys.executable, ROOT / "examples/unet3d/make_volumes.py"])
    report = run_files(UNET, "--split=depth=2", ranks=2)
    assert objectives(report)[-1] < 0.25 * objectives(report)[0]
    assert report["metrics"]["test"]["overlap"] > 75


@whole_run
@pytest.mark.skipif(not MRI.exists(), reason="needs Debian's mricron-data")
def test_the_tutorial_predicts_a_mask_of_the_scans_size():
    assert "Dice 0." in follow("docs/guides/brain-mri.md", "--num_epochs=4 --report=report.json")
    losses = objectives(json.loads(Path("report.json").read_text()))
    assert losses[-1] < 0.8 * losses[0]
    assert Path("overlay.png").exists()
