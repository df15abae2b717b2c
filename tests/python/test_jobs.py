"""Scripts as whole processes: ranks, failures, signals and what they show."""

import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from driver import output_of, python
from small_models import START, X, assert_same_weights, classifier, fit

import tilewise as tw


def test_each_call_may_have_a_split_of_its_own():
    script = """
model = classifier()
for split in ("sample=4", "height=2,filter=2", "auto"):
    fit(model, split=split, shard_weights=split == "auto")
fit(model, list(zip(X, CLASSES)), None, split={"width": 4})
splits = ("sample=4", "height=4", "filter=2,channel=2")
outputs = [model.predict(X, split=split) for split in splits]
model.save("saved")
np.save(f"{tw.rank()}of{tw.ranks()}.npy", [*outputs, tw.load("saved").predict(X)])
"""
    output_of(python(START + script, ranks=4))
    alone = classifier()
    fit(alone, epochs=4)
    assert_same_weights(tw.load("saved"), alone, 1e-5)
    for rank in range(4):
        np.testing.assert_allclose(np.load(f"{rank}of4.npy"), [alone.predict(X)] * 4, atol=1e-5)


@pytest.mark.parametrize("first", ["from mpi4py import MPI", "tw.rank()"])
@pytest.mark.parametrize("last", ["", "MPI.Finalize()"])
def test_it_runs_beside_mpi4py(first, last):
    script = f"""
{first}
from mpi4py import MPI
world = MPI.COMM_WORLD
message = world.rank and world.irecv()
losses = fit(classifier()).losses
assert (world.rank, world.size) == (tw.rank(), tw.ranks())
assert message.wait() == losses if world.rank else world.send(losses, 1) is None
{last}
"""
    output_of(python(START + script, ranks=2))


def test_the_ranks_go_on_after_a_fault_that_all_have():
    script = """
model = classifier()
for settings in ({"split": "depth=3"}, {"x": X * np.nan}):
    try:
        fit(model, **settings)
    except tw.InputError as error:
        print("caught")
print("trained", fit(model).losses == fit(classifier()).losses)
"""
    text = output_of(python(START + script, ranks=2))
    assert (text.count("caught"), text.count("True")) == (4, 2)


BAD_DATA = """
class Data:
    def __len__(self): return 10
    def __getitem__(self, i): return X[i] + 1 / (i - 7), CLASSES[i]
fit(classifier(), Data(), None)
"""


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (
            "m = classifier(); fit(m); assert tw.rank() == 0, 'just me'; fit(m)",
            "AssertionError: just me",
        ),
        ("fit(classifier(), X[:, : 2 - tw.rank()])", "but the model takes"),
        ("fit(classifier(), X[:, :1 + 0 * tw.rank()])", "but the model takes"),
        (BAD_DATA, "ZeroDivisionError"),
        ("sys.exit(0) if tw.rank() else fit(classifier())", "rank 1 is ending its program"),
        ("m = classifier(); tw.rank() or m.save('saved')", "All ranks must make the same calls"),
        ("fit(classifier(), X + tw.rank())", "different models, settings or data"),
        (
            "from mpi4py.MPI import COMM_WORLD as w; w.barrier() if w.rank else 1 / 0",
            "ZeroDivisionError",
        ),
    ],
    ids=["own", "one's input", "all", "data set", "exit", "lone call", "other data", "mpi4py"],
)
def test_a_fault_on_one_rank_ends_the_job_with_one_message(script, message):
    done = python(START + script, ranks=2)
    assert done.returncode == 1
    assert len(re.findall(rf"^\S.*{message}|^{message}", done.stderr, re.MULTILINE)) == 1, (
        done.stderr
    )


@pytest.mark.parametrize(
    "settings",
    ["", "checkpoint_dir='run'", "split='filter=2'", "split='height=3', checkpoint_dir='run'"],
)
def test_ctrl_c_keeps_the_steps_so_far(settings):
    script = f"""
import signal
model = classifier()
try:
    fit(model, epochs=10**9, progress=True, {settings})
except KeyboardInterrupt:
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert (model.predict(X) != classifier().predict(X)).all()
    fit(model)
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    print("went on")
"""
    with subprocess.Popen(
        [sys.executable, "-c", START + script], stdout=subprocess.PIPE, text=True
    ) as job:
        while not job.stdout.readline().startswith("epoch 2"):
            assert job.poll() is None
        job.send_signal(signal.SIGINT)
        assert job.stdout.read().endswith("went on\n")
    assert job.returncode == 0
    assert Path("run").exists() == ("run" in settings)


SHOW = "fit(classifier(), epochs=2, metrics=['accuracy'], validation=(X, CLASSES), progress=True)"
LINES = r"epoch 2 train +loss [\d.]+  accuracy [\d.]+\s+epoch 2 validation  loss"


def test_a_log_gets_lines_from_one_rank():
    text = output_of(python(START + SHOW, ranks=2))
    assert len(re.findall(LINES, text)) == 1
    assert "\r" not in text


def test_a_terminal_gets_a_bar(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    subprocess.run([sys.executable, "-c", START + SHOW], stdout=terminal, check=True)
    text = os.read(screen, 1 << 16).decode()
    assert re.search(r"\repoch 2/2: +\d+%\|.*loss", text)
    assert re.search(LINES, text)


def test_a_notebook_gets_a_bar():
    """Its kernel replaces sys.stdout, and shows nothing that is written past that."""
    script = f"""
import io, types
sys.modules["ipykernel"], sys.stdout = types.ModuleType("ipykernel"), io.StringIO()
{SHOW}
sys.stderr.write(sys.stdout.getvalue())
"""
    done = python(START + script)
    assert done.stdout == ""
    assert "epoch 2/2: " in done.stderr


def test_the_package_does_not_import_pytorch():
    script = """
import sys, tilewise, tilewise.lbann
assert "torch" not in sys.modules
tilewise.from_torch(None, None)
"""
    assert "from_torch needs PyTorch" in python(script).stderr
