"""The example extension, built against an installed Tilewise."""

import contextlib
import os
import re
from pathlib import Path

import numpy as np
import pytest
from driver import ROOT, error_of, launch, objectives, operator, run_files, tilewise
from formulas import check
from manual import follow
from resuming import assert_resumes

pytestmark = pytest.mark.skipif("TILEWISE_SANITIZED" in os.environ, reason="needs a plain build")
EXAMPLE = (ROOT / "examples/extension/gated.prototext").read_text()
LIBRARY = "filename: 'build/libexample.so'"
X = np.random.default_rng(10).normal(size=(2, 3, 4, 5))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extension")
    with contextlib.chdir(folder):
        follow("docs/guides/extending.md")
    return folder


@pytest.fixture(autouse=True)
def installed(built, in_scratch_folder, monkeypatch):
    monkeypatch.setenv("PATH", f"{built}/tilewise/bin:{os.environ['PATH']}")
    Path("build").symlink_to(built / "examples/extension/build")
    Path("net.prototext").write_text(EXAMPLE)


def test_the_installed_program_needs_nothing_of_the_checkout(built):
    assert str(ROOT) not in launch(["ldd", built / "tilewise/bin/tilewise"]).stdout


def test_values():
    snake = operator(
        "External", f"{LIBRARY} name: 'snake' settings {{ key: 'frequency' value: 3 }}"
    )
    check(snake, [X], X + np.sin(3 * X) ** 2 / 3)
    gain = np.array([1.0, -2, 3])
    gate = 1 / (1 + np.exp(-X.mean((2, 3), keepdims=True) * gain[:, None, None]))
    check(f"external {{ {LIBRARY} layer_name: 'channel_gate' }}", [X], X * gate, [gain])


def test_it_trains_under_any_split_and_resumes():
    whole = assert_resumes(EXAMPLE, 21)
    assert whole[-1] < 0.2 * whole[0]
    Path("net.prototext").write_text(
        EXAMPLE.replace("print {}", "check_gradients { error_on_failure: true }")
    )
    shared = run_files("--prototext=net.prototext", "--split=channel=2,height=2", ranks=4)
    np.testing.assert_allclose(objectives(shared), whole, rtol=1e-3)
    assert shared["gradient_check"]["entries"] > 100


def test_it_is_described_and_fused():
    text = tilewise("describe", "--prototext=net.prototext").stdout
    assert "snake(frequency: 0.5) of 'build/libexample.so': a periodic activation" in text
    assert "channel_gate(offset: 0)" in text
    run_files("--prototext=net.prototext", "--trace=trace.json", "--num_epochs=1")
    assert re.search(
        r"fused[^\"]*Sin[^\"]*Square[^\"]*Divide[^\"]*Add", Path("trace.json").read_text()
    )


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ('"snake"', '"snail"', "has no operator 'snail'. It has [snake]"),
        ('"frequency"', '"pitch"', "there is no setting 'pitch'. It has [frequency]"),
        ("value: 0.5", "value: 0", "layer 'bent': frequency is 0"),
        (
            "build/libexample.so",
            "build/../../../tilewise/lib/libtilewise.so",
            "has no TILEWISE_EXTENSION",
        ),
    ],
)
def test_a_fault_names_its_cause(old, new, expected):
    Path("net.prototext").write_text(EXAMPLE.replace(old, new))
    assert expected in error_of(tilewise("--prototext=net.prototext"))
