"""`lbann.run` and its batch scripts."""

import argparse
import json
import os
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from driver import output_of, python

import tilewise as tw
import tilewise.lbann as lbann

NASTY = "a b'; touch ${HOME:+}planted; '\"$(touch planted)`touch planted` \\ #%j"


def parts(algorithm=None):
    x = lbann.Input(data_field="samples")
    loss = lbann.L2Norm2(lbann.FullyConnected(x, num_neurons=2, name="fc"), name="size")
    model = lbann.Model(
        3, x, objective_function=loss, metrics=lbann.Metric(loss), callbacks=lbann.CallbackPrint()
    )
    data = lbann.reader_pb2.DataReader()
    data.reader.add(
        name="synthetic",
        role="train",
        num_samples=16,
        synth_dimensions="3",
        fraction_of_data_to_use=1,
        tournament_fraction=0.25,
    )
    return lbann.Trainer(4, training_algo=algorithm), model, data, lbann.SGD(learn_rate=0.05)


def report_of(folder):
    return json.loads(Path(folder, "report.json").read_text())


@pytest.fixture
def slurm(monkeypatch):
    """Stand-ins, which note their arguments."""
    Path("bin").mkdir()
    for name in ("srun", "sbatch"):
        Path("bin", name).write_text(
            f'#!/bin/sh\nprintf "%s\\0" "$@" "$NOTE" > {shlex.quote(os.getcwd())}/{name}.txt\n'
        )
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{os.getcwd()}/bin:{os.environ['PATH']}")


@pytest.mark.parametrize("binary", [False, True])
def test_a_job_runs_in_a_folder_of_its_own(binary, monkeypatch, capsys):
    monkeypatch.setenv("LBANN_EXPERIMENT_DIR", NASTY)
    settings = {"lbann_args": "--report=report.json --split filter=2", "binary_protobuf": binary}
    assert (
        lbann.run(*parts(), procs_per_node=2, job_name="../try", scheduler="openmpi", **settings)
        == 0
    )
    (folder,) = Path(NASTY).glob("*_.._try_n1_ppn2")
    report = report_of(folder)
    assert (report["ranks"], len(report["steps"])) == (2, 9)
    assert "objective function" in (folder / "out.log").read_text() == capsys.readouterr().out
    assert not list(Path().rglob("planted"))


def test_the_status_of_a_failed_job_comes_back_and_its_files_stay():
    settings = {"work_dir": "work", "scheduler": "openmpi"}
    assert lbann.run(*parts(), lbann_args=["--threads=1 --nonsense"], **settings) == 2
    assert "no flag --nonsense" in Path("work/err.log").read_text()
    before = Path("work/experiment.prototext").read_text()
    with pytest.raises(FileExistsError, match="overwrite_script"):
        lbann.run(*parts(), **settings)
    assert Path("work/experiment.prototext").read_text() == before
    assert lbann.run(*parts(), overwrite_script=True, **settings) == 0
    assert "no flag --nonsense" in Path("work/err.log.1").read_text()


def test_an_experiment_file_of_the_users_own_stays():
    mine = Path("experiment.prototext")
    mine.write_text("# typed\n")
    with pytest.raises(ValueError, match="no record of writing"):
        lbann.run(*parts(), ".", scheduler="openmpi", setup_only=True)
    assert mine.read_text() == "# typed\n"


def test_users_text_stays_text_in_a_slurm_script(slurm):
    settings = dict.fromkeys(("job_name", "partition", "account", "reservation"), NASTY)
    arguments = {"launcher_args": [f"--comment={NASTY}"], "lbann_args": [f"--report={NASTY}"]}
    lbann.run(
        *parts(),
        NASTY,
        nodes=2,
        procs_per_node=3,
        time_limit=90.5,
        environment={"NOTE": NASTY},
        **settings,
        **arguments,
    )
    *words, note = Path("srun.txt").read_text().split("\0")[:-1]
    flags = [f"--{name}={NASTY}" for name in ("job-name", "partition", "account", "reservation")]
    expected = {*flags, "--nodes=2", "--ntasks=6", "--time=90:30"}
    assert expected | {f"--comment={NASTY}", f"--report={NASTY}", lbann.lbann_exe()} <= set(words)
    assert note == NASTY
    header = [
        line
        for line in Path(NASTY, "batch.sh").read_text().splitlines()
        if line.startswith("#SBATCH")
    ]
    assert expected <= {shlex.split(line[1:], comments=True)[1] for line in header}
    assert not list(Path().rglob("planted"))


@pytest.mark.parametrize(("folder", "pattern"), [("5%j", "5%%j"), ("a\\%j", "a\\\\%j")])
def test_slurm_expands_nothing_in_the_path_of_a_log(folder, pattern):
    lbann.run(*parts(), folder, scheduler="slurm", setup_only=True)
    words = shlex.split(Path(folder, "batch.sh").read_text())
    assert f"--output={os.getcwd()}/{pattern}/out.log" in words


def test_a_batch_job_is_submitted_and_a_set_up_is_not(slurm):
    assert lbann.run(*parts(), "first", setup_only=True) == 0
    assert not list(Path().glob("s*.txt"))
    lbann.contrib.launcher.run(*parts(), "second", batch_job=True)
    assert Path("sbatch.txt").read_text().startswith(os.path.abspath("second/batch.sh"))


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({"scheduler": "slurm", "job_name": "a\nrm x", "setup_only": True}, "line break"),
        ({"environment": {"A;B": 1}}, "environment variable"),
        ({"nodes": "1; ls"}, "nodes is"),
        ({"scheduler": "pbs"}, "'pbs' is not supported"),
        ({"scheduler": "openmpi", "batch_job": True}, "no queue"),
        ({"nvprof": True}, "--profile"),
    ],
)
def test_what_cannot_be_launched_is_refused(settings, text):
    with pytest.raises(ValueError, match=text):
        lbann.run(*parts(), "work", **settings)


def test_a_setting_of_slurm_gets_a_notice_elsewhere():
    with pytest.warns(tw.Notice, match="partition has no effect"):
        lbann.run(*parts(), scheduler="openmpi", partition="gpu", setup_only=True)


@pytest.fixture
def no_launcher(monkeypatch):
    """A host with a shell, and with neither an MPI nor a scheduler."""
    Path("bin").mkdir()
    for name in ("env", "timeout", "sh"):
        Path("bin", name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", f"{os.getcwd()}/bin")
    monkeypatch.setattr(sys, "executable", f"{os.getcwd()}/venv/python")


def test_one_process_needs_no_launcher(no_launcher):
    assert lbann.run(*parts(), "one", time_limit=5, lbann_args="--report=report.json") == 0
    assert report_of("one")["ranks"] == 1
    assert lbann.run(*parts(), "later", procs_per_node=2, setup_only=True) == 0
    with pytest.raises(FileNotFoundError, match="pip install mpich"):
        lbann.run(*parts(), "two", procs_per_node=2)


def test_the_time_limit_ends_one_process(no_launcher):
    script = lbann.launcher.make_batch_script(work_dir="work", time_limit=0.01)
    script.add_parallel_command(["sh", "-c", "while :; do :; done"])
    assert script.run() == 124


@pytest.mark.parametrize(
    ("version", "flags"),
    [
        ("HYDRA build details:", "120 -n 6 -ppn 3"),
        (
            "mpiexec (Open MPI) 5.0.8",
            "-n 6 --timeout 120 --bind-to none --map-by ppr:3:node -x TILEWISE_PYTHON "
            "-x TILEWISE_IN_JOB -x PYTHONPATH",
        ),
    ],
)
def test_each_launcher_gets_its_own_flags(no_launcher, version, flags):
    Path("venv").mkdir()
    Path("venv/mpiexec").write_text(
        f'#!/bin/sh\necho "{version}"\necho got $MPIEXEC_TIMEOUT "$@"\n'
    )
    Path("venv/mpiexec").chmod(0o755)
    assert lbann.run(*parts(), "work", nodes=2, procs_per_node=3, time_limit=2) == 0
    assert f"got {flags} {lbann.lbann_exe()} --proto" in Path("work/out.log").read_text()


@pytest.mark.parametrize("scheduler", ["slurm", "lsf"])
def test_a_script_from_another_cluster_runs_here(no_launcher, scheduler, monkeypatch):
    monkeypatch.setattr(lbann.launcher, "_has_gpu_driver", lambda: False)
    trainer, model, *others = parts()
    model.layers[1].device = "GPU"
    flags = "--procs_per_trainer=0 --vocab=None --num_io_threads=11"
    with pytest.warns(tw.Notice) as notices:
        assert lbann.run(trainer, model, *others, scheduler=scheduler, lbann_args=flags) == 0
    first, second, third = (str(notice.message) for notice in notices)
    assert f"not through the scheduler '{scheduler}'" in first
    assert "no effect: --vocab" in second
    assert "no GPU driver" in third


def test_a_job_does_not_start_on_the_login_node_of_another_scheduler(no_launcher):
    Path("bin/bsub").symlink_to("sh")
    with pytest.raises(ValueError, match="inside one of its jobs"):
        lbann.run(*parts(), scheduler="lsf")


def test_flags_before_the_script_replace_its_settings(monkeypatch):
    flags = "--nodes=1 --procs-per-node=2 --scheduler=mpi --num_epochs=1 --report=report.json"
    monkeypatch.setenv("TILEWISE_LBANN_FLAGS", flags)
    settings = {"nodes": 64, "scheduler": "slurm", "lbann_args": "--num_epochs 9 --report=other"}
    assert lbann.run(*parts(), "work", **settings) == 0
    report = report_of("work")
    assert (report["ranks"], len(report["steps"])) == (2, 3)


@pytest.mark.parametrize("own_flag", ["none", "before", "after"])
def test_a_script_may_define_the_schedulers_flag_itself(own_flag):
    parser = argparse.ArgumentParser()
    if own_flag == "before":
        parser.add_argument("--scheduler")
    lbann.contrib.args.add_scheduler_arguments(parser, "job")
    if own_flag == "after":
        parser.add_argument("--scheduler")
    args = parser.parse_args(["--scheduler", "mpi", "--nodes", "2"])
    assert args.scheduler == "mpi"
    passed = {"scheduler": "mpi"} if own_flag == "none" else {}
    assert lbann.contrib.args.get_scheduler_kwargs(args) == {"nodes": 2, **passed}


def test_data_sets_are_where_a_variable_says(monkeypatch):
    paths = lbann.contrib.lc.paths
    monkeypatch.delenv("TILEWISE_DATASETS", raising=False)
    assert lbann.contrib.launcher.compute_center() == "unknown"
    with pytest.raises(FileNotFoundError, match="Set TILEWISE_DATASETS"):
        paths.cifar10_dir()
    monkeypatch.setenv("TILEWISE_DATASETS", "/data")
    assert lbann.contrib.launcher.compute_center() == "lc"
    assert paths.imagenet_dir(data_set="val") == "/data/imagenet/val/"
    assert paths.imagenet_labels(num_classes=10) == "/data/imagenet/train_10.txt"


def test_a_grid_search_trains_each_combination():
    def make_experiment(rate):
        trainer, model, data, _ = parts()
        return model, lbann.SGD(learn_rate=rate), data, trainer

    script = lbann.launcher.make_batch_script(work_dir="work", scheduler="mpi", procs_per_node=2)
    search = lbann.contrib.hyperparameter.grid_search
    assert search(script, make_experiment, rate=[0.01, 0.02, 0.04]) == 0
    rows = Path("work/hyperparameters.csv").read_text().split()
    assert rows[1:] == ["0,0,model0,0.01", "0,1,model1,0.02", "1,0,model2,0.04"]
    for name in ("model0 (instance 0)", "model1 (instance 1)", "model2 (instance 0)"):
        assert f"{name} training epoch 2 objective" in Path("work/out.log").read_text()


LOOP = lbann.BatchedIterativeOptimizer("loop", num_iterations=2)
LOWER = {"size": lbann.RandomPairwiseExchange.MetricStrategy.LOWER_IS_BETTER}
EXCHANGE = lbann.RandomPairwiseExchange.ExchangeStrategy


@pytest.mark.parametrize(
    ("algorithm", "steps"),
    [
        (LOOP, 2),
        (lbann.KFAC("kfac", LOOP, damping_act="0.1", damping_err=0.1), 2),
        (lbann.LTFB("ltfb", LOOP, lbann.RandomPairwiseExchange(LOWER), 2), 6),
        (
            lbann.LTFB(
                "ltfb", LOOP, lbann.RandomPairwiseExchange(LOWER, EXCHANGE("sendrecv_weights"))
            ),
            4,
        ),
        (
            lbann.LTFB(
                "ltfb",
                LOOP,
                lbann.RandomPairwiseExchange(
                    LOWER, EXCHANGE("checkpoint_file", checkpoint_dir="mail")
                ),
            ),
            4,
        ),
        (lbann.LTFB("ltfb", LOOP, lbann.TruncationSelectionExchange(LOWER, 1)), 4),
        (
            lbann.LTFB(
                "ltfb", LOOP, lbann.RegularizedEvolution("size", 0, lbann.MutationStrategy(), 2)
            ),
            4,
        ),
    ],
)
def test_training_algorithms(algorithm, steps):
    settings = {"procs_per_node": 2, "procs_per_trainer": 1, "scheduler": "openmpi"}
    assert lbann.run(*parts(algorithm), "work", lbann_args="--report=report.json", **settings) == 0
    assert len(report_of("work")["steps"]) == steps


DATA = """
import numpy as np
from lbann.util.data import Dataset, Sample, SampleDims

class Points(Dataset):
    x = np.random.default_rng(0).normal(size=(64, 3))
    def __len__(self): return 64
    def __getitem__(self, i): return Sample(self.x[i], response=self.x[i, :1] * 3)
    def get_sample_dims(self): return SampleDims([3], response=1)
"""
SCRIPT = """
import argparse, sys
import tilewise.lbann as lbann
import lbann.contrib.args
import lbann.contrib.launcher
from lbann.modules import FullyConnectedModule
from lbann.reader_pb2 import DataReader
from points import Points

parser = argparse.ArgumentParser()
lbann.contrib.args.add_scheduler_arguments(parser, "points")
lbann.contrib.args.add_optimizer_arguments(parser)
lbann.contrib.args.add_amp_arguments(parser)
flags = "--procs-per-node=2 --optimizer=sgd --optimizer-learning-rate=0.1 --amp"
args = parser.parse_args(flags.split())
x, y = lbann.Input(data_field="samples"), lbann.Input(data_field="responses")
loss = lbann.MeanSquaredError(FullyConnectedModule(1)(x), y)
model = lbann.Model(8, lbann.traverse_layer_graph([x, y]), objective_function=loss)
lbann.util.amp.enable_amp(model, args)
data = DataReader(reader=[lbann.util.data.construct_python_dataset_reader(Points())])
sys.exit(lbann.contrib.launcher.run(
    lbann.Trainer(8), model, data, lbann.contrib.args.create_optimizer(args), work_dir="work",
    scheduler="openmpi", lbann_args=["--report=report.json"],
    **lbann.contrib.args.get_scheduler_kwargs(args)))
"""


def test_a_script_with_a_python_data_set():
    Path("points.py").write_text(DATA)
    output_of(python(SCRIPT))
    report = report_of("work")
    assert report["ranks"] == 2
    assert "FP16" in Path("work/experiment.prototext").read_text()
    assert np.log10(report["steps"][-1]["objective"]) < -3
