"""The pages of the manual that need PyTorch."""

import os
import re
from pathlib import Path

import pytest
from driver import launch, output_of, python
from manual import follow, steps


@pytest.mark.skipif(
    not Path("/usr/share/datasets/fashion-mnist").exists(),
    reason="needs Debian's dataset-fashion-mnist",
)
def test_the_readme():
    assert "Predicted step" in follow("README.md", "--num_epochs=1 --data_reader_fraction=0.05")


@pytest.mark.parametrize(("place", "ranks"), [(0, 1), (1, 2)])
def test_the_readmes_scripts_learn(place, ranks):
    script = [text for language, text in steps("README.md") if language == "python"][place]
    first, *_, last = map(float, re.findall(r" loss ([\d.]+)", output_of(python(script, ranks))))
    assert last < 0.7 * first


def test_the_guides():
    assert "after 1 compilation" in follow("docs/guides/compile.md")
    assert "Split    depth=8" in follow("docs/guides/splitting.md")
    assert "mask.npy: 48x64x64" in follow("docs/guides/predict.md")
    assert "of scratch space" in follow("docs/guides/memory-limits.md")
    assert "epoch 3 train" in follow("docs/guides/from-torch.md")


def test_the_tutorial_learns_and_its_job_resumes(monkeypatch):
    text = follow("docs/guides/monai.md")
    assert float(re.search(r"Dice (\S+)", text)[1]) > 0.8

    monkeypatch.chdir("build/monai")
    Path("unet.pt").unlink()
    Path("srun").write_text(
        '#!/bin/bash\nwhile [[ $1 = -* ]]; do shift; done\nexec mpirun -n 3 "$@"\n'
    )
    Path("srun").chmod(0o755)
    programs = Path(os.environ["TILEWISE_PYTORCH"]).parent
    monkeypatch.setenv("PATH", f"{os.getcwd()}:{programs}:{os.environ['PATH']}")
    assert "epoch 1 " not in output_of(launch(["bash", "job.sbatch"]))
    assert Path("unet.pt").exists()
