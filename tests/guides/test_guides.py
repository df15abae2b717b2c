"""The guides for MONAI, Lightning and Slurm."""

import os
import re
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
from driver import launch, output_of
from manual import follow, steps, write_script

import tilewise as tw

SBATCH = 'while [[ $1 = -* ]]; do shift; done; exec bash "$@" >"slurm-$(date +%s%N).out"'
SRUN = 'while [[ $1 = -* ]]; do shift; done; exec mpirun -n 2 "$@"'


def numbers(pattern, text):
    return [float(number) for number in re.findall(pattern, text)]


def test_monai():
    text = follow("docs/guides/monai.md")
    assert numbers(r"Dice (\S+)", text)[0] > 0.8
    assert numbers(r"(\S+)% of the voxels", text)[0] >= 99.99
    found, scan = map(nibabel.load, ("found.nii.gz", "scan5.nii.gz"))
    np.testing.assert_array_equal(found.affine, scan.affine)


def test_lightning(monkeypatch, capsys):
    page, pattern = "docs/guides/lightning.md", r"val_loss (\d\.\d{4})\n"
    first, resumed, distributed = numbers(pattern, follow(page))
    assert resumed < first < distributed < 0.3
    assert b"tilewise" not in Path("last.ckpt").read_bytes()

    monkeypatch.setattr(tw, "compile", lambda module, **_: module)
    monkeypatch.syspath_prepend(".")
    exec("".join(text for language, text in steps(page) if language == "python"), {})
    assert numbers(pattern, capsys.readouterr().out) == pytest.approx([first, resumed], abs=2e-3)


def test_slurm(monkeypatch):
    if os.getenv("TILEWISE_TEST_SLURM"):
        monkeypatch.setenv("SBATCH_WAIT", "1")
    else:
        write_script("bin/sbatch", SBATCH)
        write_script("bin/srun", SRUN)
    follow("docs/guides/slurm.md")

    monkeypatch.chdir("job")
    log = "".join(path.read_text() for path in Path().glob("slurm-*.out"))
    split = numbers(r"on [2-9] ranks: loss (\S+)", log)
    alone = numbers(r"on 1 ranks: loss (\S+)", output_of(launch([sys.executable, "loop.py"])))
    assert split == pytest.approx(alone, abs=0.01)
    assert split[-1] < 0.2
    found, mask = np.load("found/00.npy").squeeze(), np.load("masks/00.npy")
    assert 2 * (found & mask).sum() / (found.sum() + mask.sum()) > 0.9
    assert "epoch 1 " in log
    assert "epoch 1 " not in output_of(launch([sys.executable, "fit.py"]))
