"""The python and python_dataset readers."""

import sys
from pathlib import Path

import numpy as np
import pytest
from driver import data_layer, experiment, launch, layer, objective, tilewise
from samples import fault, files_reader, seen

FUNCTIONS = "sample_function: 'sample' num_samples_function: 'count' sample_dims_function: 'dims'"
READER = files_reader("python", f"python {{ module: 'mine' module_dir: 'my code' {FUNCTIONS} }}")


def write_module(body):
    Path("my code").mkdir()
    Path("my code/mine.py").write_text(
        "import os, random, time\nimport numpy as np\ncount = lambda: 5\ndims = lambda: (2, 3)\n"
        f"def sample(i):\n    print('reading', i)\n    {body}\n"
    )


@pytest.mark.parametrize(
    "value",
    ["[i + j for j in range(6)]", "(i + np.arange(6, dtype='>i2')).reshape(2, 3).copy('F')"],
)
def test_functions_of_a_module(value):
    write_module(f"return {value}")
    expected = np.add.outer(np.arange(5), np.arange(6)).reshape(5, 2, 3)
    np.testing.assert_array_equal(seen(READER, "samples", "--num_io_threads=2"), expected)


def test_ranks_that_share_a_sample_draw_the_same_random_numbers():
    write_module("return np.random.rand(6) + random.random()")
    whole = seen(READER, epochs=2)
    assert len(set(whole[:, 0, 0])) == 10
    np.testing.assert_array_equal(
        seen(READER, "samples", "--split=width=2", ranks=2, epochs=2), whole
    )


@pytest.mark.parametrize(("threads", "reads_ahead"), [(1, True), (0, False)])
def test_the_next_samples_are_read_during_a_step(threads, reads_ahead):
    # The first step ends the run, so nothing else would ask for the second sample.
    write_module("time.sleep(0.2); return [np.inf] * 6")
    model = data_layer() + layer("loss", "x", "reduction {}") + objective("loss")
    Path("net.prototext").write_text(experiment(model, READER, batch=1))
    done = tilewise("--prototext=net.prototext", f"--num_io_threads={threads}")
    assert "the objective is inf in step 1" in done.stderr
    assert ("reading 1" in done.stdout) == reads_ahead


def test_a_pickled_dataset_needs_no_lbann():
    Path("source/lbann/util").mkdir(parents=True)
    Path("source/lbann/util/data.py").write_text(
        "class Dataset: pass\nSample = SampleDims = None\n"
    )
    Path("squares.py").write_text(
        "from lbann.util.data import Dataset, Sample, SampleDims\n"
        "class Squares(Dataset):\n"
        "    def __len__(self): return self.size\n"
        "    def __getitem__(self, i): return Sample([[i], [i * i]], [0, i], i / 2)\n"
        "    def get_sample_dims(self): return SampleDims([2, 1], label=2, response=1)\n"
    )
    script = (
        "import pickle, sys; sys.path.append('source'); import squares; s = squares.Squares();"
        "s.size = 3; pickle.dump(s, open('set.pkl', 'wb'))"
    )
    assert launch([sys.executable, "-c", script]).returncode == 0
    readers = files_reader("python_dataset", "python_dataset { dataset_path: 'set.pkl' }")
    fields = seen(readers, "samples labels responses", ranks=2)
    assert [field.squeeze().tolist() for field in fields] == [
        [[0, 0], [1, 1], [2, 4]],
        [[0, 0], [0, 1], [0, 2]],
        [0, 0.5, 1],
    ]


@pytest.mark.parametrize(
    ("body", "status", "expected"),
    [
        ("return [1 / (i - 3)] * 6", 2, "sample 3 of the module 'mine': ZeroDivisionError"),
        ("return [0] * (6 - i)", 2, "sample 1 of the module 'mine' has 5 entries"),
        ("return [np.nan if i == 4 else 0] * 6", 2, "sample 4 of the module 'mine' has a NaN"),
        ("return None", 2, "Python failed on sample 0"),
        ("return (", 2, "Python failed on the start"),
        (
            "return os._exit(7) if i == 3 else [0] * 6",
            1,
            "on sample 3 of the module 'mine', with status 7",
        ),
    ],
)
def test_faults_in_a_worker_reach_the_user(body, status, expected):
    write_module(body)
    assert expected in fault(READER, ranks=2, status=status)


def test_an_exception_comes_with_the_line_that_raised_it():
    write_module("raise KeyError('no such scan')")
    fault(READER)
    assert 'mine.py", line 7, in sample' in tilewise("--prototext=net.prototext").stderr


def test_a_missing_python_is_named(monkeypatch):
    monkeypatch.setenv("TILEWISE_PYTHON", "/no/python")
    assert "cannot start '/no/python'" in fault(READER)
