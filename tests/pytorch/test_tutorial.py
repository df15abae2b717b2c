"""The pages of the manual that need PyTorch."""

import re
import shlex
import sys

import pytest
from driver import ROOT, launch, output_of
from manual import blocks, follow, steps


def test_the_readme():
    follow("README.md")


def test_the_quick_start_learns_and_plans_what_it_shows():
    page = "docs/getting-started/quickstart.md"
    text = follow(page)
    assert int(re.search(r"(\d+)% of the voxels are right", text)[1]) > 90
    (shown,) = (text for language, _, text in blocks(page) if not language)
    found, expected = (list(map(float, re.findall(r"(\S+) GiB per", x))) for x in (text, shown))
    # Workspaces depend on the host.
    assert found == pytest.approx(expected, rel=0.2)


def test_the_guides():
    assert "after 1 compilation" in follow("docs/guides/compile.md")
    assert "Split    depth=8" in follow("docs/guides/splitting.md")
    assert "mask.npy: 48x64x64" in follow("docs/guides/predict.md")
    assert "of scratch space" in follow("docs/guides/memory-limits.md")
    assert "epoch 3 train" in follow("docs/guides/from-torch.md")


def test_each_command_for_contributors_runs_a_test(monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:cacheprovider")
    lines = "".join(text for _, text in steps("CONTRIBUTING.md")).splitlines()
    # `./run test` has built the unit tests.
    commands = [shlex.split(line)[2:] for line in lines if " ninja " not in line]
    assert commands
    for program, *arguments in commands:
        program = sys.executable if program == "python" else program
        text = output_of(launch(["env", "-C", ROOT, program, *arguments]))
        assert re.search(r"\b[1-9]\d* passed", text)
