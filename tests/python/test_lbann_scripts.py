"""`python -m tilewise.lbann`, and scripts that know only the name `lbann`."""

import importlib
import json
import os
import shutil
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from driver import ROOT, launch, objectives, output_of

import tilewise.lbann


def run(*arguments, options=()):
    return launch([sys.executable, *options, "-m", "tilewise.lbann", *arguments], 300)


def write(path, text):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(textwrap.dedent(text))


def test_a_script_runs_as_python_would_run_it():
    write("app/beside.py", "import lbann.modules\nFOUND = lbann.modules.__name__")
    write(
        "app/main.py",
        """
        import multiprocessing, sys
        import beside

        if __name__ == "__main__":
            child = multiprocessing.get_context("spawn").Process(target=print, args=["child"])
            child.start()
            child.join()
            print(sys.argv, sys.path[0], beside.FOUND, sys.flags.optimize, child.exitcode)
            sys.exit(7)
        """,
    )
    done = run("app/main.py", "--nodes=3", "a b", "-h", options=["-O"])
    words = ["app/main.py", "--nodes=3", "a b", "-h"]
    assert done.stdout == f"child\n{words} {os.getcwd()}/app tilewise.lbann.modules 1 0\n"
    assert done.returncode == 7


def test_a_module_runs_and_its_traceback_is_its_own():
    write("app/main.py", "from lbann.models import Absent")
    done = run("-m", "app.main")
    assert done.returncode == 1
    assert "Tilewise's front end for LBANN has no 'lbann.models.Absent'" in done.stderr
    assert "__main__.py" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ((), "name a script"),
        (("absent.py",), "absent.py"),
        (("--split", "depth=2", "a.py"), "--name=value"),
    ],
)
def test_a_bad_command_line(arguments, text):
    done = run(*arguments)
    assert done.returncode == 2
    assert text in done.stderr


def test_other_programs_do_not_find_it():
    done = launch([sys.executable, "-c", "import tilewise; import lbann"])
    assert "No module named 'lbann'" in done.stderr


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("contrib.lc.launcher", "run"),
        ("contrib.lc.paths", "cifar10_dir"),
        ("contrib.models.wide_resnet", "WideResNet50_2"),
        ("contrib.modules.fftshift", "FFTShift"),
        ("core.optimizer", "SGD"),
        ("core.util", "get_parallel_strategy_args"),
        ("launcher.batch_script", "BatchScript"),
        ("launcher.openmpi", "OpenMPIBatchScript"),
        ("models.subgraph.transformer", "TransformerAllSubgraph"),
        ("modules.graph.utils", "GraphExpand"),
        ("modules.transformer.encoding", "PositionalEncoding"),
        ("reader_pb2", "DataReader"),
    ],
)
def test_both_names_give_one_module(module, name):
    found = importlib.import_module(f"lbann.{module}")
    assert found is importlib.import_module(f"tilewise.lbann.{module}")
    assert getattr(found, name) is eval(f"lbann.{module}.{name}", {"lbann": tilewise.lbann})


@pytest.mark.parametrize(
    ("statement", "kind", "text"),
    [
        ("import lbann.absent.inner", ModuleNotFoundError, "no 'lbann.absent'"),
        ("import lbann.torch", ModuleNotFoundError, "Use tilewise.from_torch"),
        ("from lbann import Absent", ImportError, "no 'lbann.Absent'"),
        ("from lbann.contrib.args import absent", ImportError, "no 'lbann.contrib.args.absent'"),
        ("import lbann; lbann.modules.graph.Absent", AttributeError, "graph.Absent'"),
        ("import lbann; lbann.reader_pb2.Absent", AttributeError, "'Absent'"),
    ],
)
def test_a_missing_name_gets_an_error_that_says_so(statement, kind, text):
    with pytest.raises(kind, match=f"^Tilewise's .*{text}"):
        exec(statement)


@pytest.mark.parametrize(
    ("command", "share"),
    [
        ("classify_images.py --network=lenet --num-epochs=8 --profile --memory-profile", 0.2),
        ("classify_images.py --network=alexnet --size=67 --samples=16 --num-epochs=8", 0.7),
        ("classify_images.py --network=resnet18 --samples=16 --num-epochs=6", 0.5),
        ("classify_images.py --network=wide_resnet50 --samples=16 --num-epochs=4", 0.8),
        ("regress_volumes.py --depth-groups=2 --num-epochs=12", 0.3),
        ("translate.py --num-epochs=8 --checkpoint", 0.3),
    ],
)
def test_an_example_trains_on_two_ranks(command, share):
    shutil.copytree(ROOT / "examples/lbann", "examples")
    script, *arguments = command.split()
    flags = [f"--report={os.getcwd()}/report.json", "--scheduler=mpi"]
    printed = output_of(run(*flags, f"examples/{script}", "--procs-per-node=2", *arguments))
    report = json.loads(Path("report.json").read_text())
    losses = objectives(report)
    assert report["ranks"] == 2
    assert "training epoch 0 objective function" in printed
    assert np.mean(losses[-2:]) < share * losses[0]
