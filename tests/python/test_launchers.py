"""Launchers that Tilewise cannot join, programs that ranks start, and mpirun's signals."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from driver import launch, output_of, python, tilewise
from organs import steps_in
from small_models import START


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"SLURM_STEP_NUM_TASKS": "2"}, "srun started 2 tasks, but MPI did not connect them"),
        ({"PMI_RANK": "0", "PMI_SIZE": "2"}, "MPI did not connect them"),
        ({"RANK": "0", "WORLD_SIZE": "2"}, "'mpirun -n 2'"),
        ({"TORCHELASTIC_RUN_ID": "a", "WORLD_SIZE": "2", "SLURM_STEP_NUM_TASKS": "1"}, "torchrun"),
    ],
)
def test_processes_never_run_as_unrelated_copies(monkeypatch, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    planning = START + "classifier().plan(2)\nprint('planned')\n"
    runs = [python(planning + call) for call in ("fit(classifier())", "tw.rank()")]
    assert [done.stdout for done in runs] == ["planned\n"] * 2
    for done in [*runs, tilewise("--prototext=any")]:
        assert done.returncode != 0
        assert message in done.stderr


@pytest.mark.parametrize(
    "wrapper",
    [
        ["env", "-u", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS=2"],
        ["env", "RANK=0", "WORLD_SIZE=2"],
        ["sh", "-c", '"$0" "$@"; true'],
    ],
    ids=["like srun", "PyTorch's variables", "a shell"],
)
def test_wrapped_ranks_join_their_job(wrapper):
    script = "import tilewise as tw; print(tw.ranks())"
    done = launch(["mpirun", "-n", 2, *wrapper, sys.executable, "-c", script])
    assert output_of(done).split() == ["2", "2"]


def test_a_program_that_a_rank_starts_runs_alone():
    script = """
import multiprocessing, os, subprocess

def in_a_fork():
    try:
        fit(classifier())
    except tw.InputError as error:
        print(error, flush=True)

model = classifier()
fit(model)
model.save("saved")
if tw.rank() == 0:
    np.save("x.npy", X)
    command = "tilewise predict --checkpoint=saved --input=x.npy --output=y.npy && true"
    subprocess.run(command, shell=True, check=True, env=dict(os.environ))
    inner = "import tilewise as tw; print('alone:', tw.ranks())"
    subprocess.run([sys.executable, "-c", inner], check=True, start_new_session=True)
    fork = multiprocessing.get_context("fork").Process(target=in_a_fork)
    fork.start()
    fork.join()
outputs = model.predict(X)
np.testing.assert_allclose(np.load("y.npy"), outputs, atol=1e-5)
"""
    text = output_of(python(START + script, ranks=2))
    assert "alone: 1" in text
    assert "a fork of a rank" in text


SLOW = """
import os, pathlib, time
class Slow:
    def __len__(self): return 1000
    def __getitem__(self, i):
        if i == 4:
            pathlib.Path("going").touch()
        time.sleep(1 if 3 < i < 9 else 0)
        return X[0], 0
pathlib.Path(f"{tw.rank()}.pid").write_text(str(os.getpid()))
fit(classifier(), Slow(), None, shuffle=False, batch_size=1, checkpoint_dir="saved")
"""


def start_slow_job():
    job = subprocess.Popen(
        ["mpirun", "-n", "2", sys.executable, "-c", START + SLOW], stderr=subprocess.PIPE, text=True
    )
    while not Path("going").exists():
        assert job.poll() is None
        time.sleep(0.02)
    time.sleep(0.2)
    return job


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_stopping_mpirun_saves(stop):
    job = start_slow_job()
    job.send_signal(stop)
    job.communicate(timeout=100)
    assert job.returncode != 0
    [step] = steps_in("saved")
    assert step >= 4


def test_a_rank_that_dies_still_ends_the_job():
    job = start_slow_job()
    os.kill(int(Path("1.pid").read_text()), signal.SIGKILL)
    job.communicate(timeout=100)
    assert job.returncode != 0
