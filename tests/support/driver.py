"""Writes experiments and runs the `tilewise` program on them, in the working directory."""

import gzip
import json
import os
import re
import struct
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
PLAIN = "disable_labels: true disable_responses: true"


def opt_in(variable, needs):
    return pytest.mark.skipif(not os.getenv(variable), reason=f"set {variable}=1; needs {needs}")


def launch(command, timeout=900):
    return subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        timeout=timeout,
        errors="replace",
        stdin=subprocess.DEVNULL,
    )


def tilewise(*arguments, ranks=1):
    launcher = ["mpirun", "-n", ranks] if ranks > 1 else []
    return launch([*launcher, "tilewise", *arguments])


def python(script, ranks=1):
    """Runs the text of a script."""
    Path("script.py").write_text(textwrap.dedent(script))
    launcher = ["env", "MPIEXEC_TIMEOUT=100", "mpirun", "-n", ranks] if ranks > 1 else []
    return launch([*launcher, sys.executable, "script.py"], 120)


def output_of(done):
    """Of a command that must succeed."""
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_files(*arguments, ranks=1):
    """Returns the report of a run that must succeed."""
    done = tilewise(*arguments, "--report=report.json", ranks=ranks)
    assert done.returncode == 0, done.stderr
    return json.loads(Path("report.json").read_text())


def train(text, *arguments, ranks=1):
    Path("net.prototext").write_text(text)
    return run_files("--prototext=net.prototext", *arguments, ranks=ranks)


def objectives(report):
    return [step["objective"] for step in report["steps"]]


def error_of(done, status=2):
    """The one error message of a run that must fail."""
    errors = re.findall(r"^error: (.*)", done.stderr, re.MULTILINE)
    assert (done.returncode, len(errors)) == (status, 1), done.stderr
    return errors[0]


def reader(file="x.npy", role="train", name="numpy", settings=PLAIN):
    return (
        f'reader {{ name: "{name}" role: "{role}" data_filename: "{file}" '
        f"fraction_of_data_to_use: 1 {settings} }}"
    )


def layer(name, parents, body):
    return f'layer {{ name: "{name}" parents: {parents.split()} {body} }}\n'


def data_layer(name="x", field="samples", settings=""):
    return layer(name, "", f'{settings} input {{ data_field: "{field}" }}')


def packed(kind, settings=""):
    """The contents of an `Any`."""
    return f"[type.googleapis.com/lbann_data.{kind}] {{ {settings} }}"


def operator(name, settings=""):
    parameters = packed(f"{name}Operator", settings)
    return f"operator_layer {{ ops {{ parameters {{ {parameters} }} }} }}"


def callback(kind, settings=""):
    return f"callback {{ {kind} {{ {settings} }} }}\n"


def metric(name):
    return f'metric {{ layer_metric {{ layer: "{name}" }} }}\n'


def objective(name):
    return f'objective_function {{ layer_term {{ layer: "{name}" }} }}\n'


def stored_weights(name, values, settings=""):
    np.save(f"{name}.npy", values)
    initializer = f'initializer {{ numpy_initializer {{ file: "{name}.npy" }} }}'
    return f'weights {{ name: "{name}" datatype: DOUBLE {initializer} {settings} }}\n'


def experiment(model, readers=None, optimizer="no_optimizer {}", batch=4, epochs=1):
    """The model's first line is line 5."""
    return (
        f"trainer {{ mini_batch_size: {batch} }}\noptimizer {{ {optimizer} }}\n"
        f"data_reader {{ {readers or reader()} }}\nmodel {{ num_epochs: {epochs}\n{model}}}\n"
    )


def with_algorithm(text, kind, settings):
    return text.replace(
        "trainer {",
        f"trainer {{ training_algorithm {{ parameters {{ {packed(kind, settings)} }} }}",
        1,
    )


def with_tournaments(text, kind, settings="", rounds=1, local="max_batches: 1"):
    loop = packed("SGD", f"stopping_criteria {{ {local} }}")
    rules = f"local_training_algorithm {{ parameters {{ {loop} }} }}"
    rules += f" meta_learning_strategy {{ {packed(kind, settings)} }}"
    return with_algorithm(
        text, "LTFB", f"{rules} stopping_criteria {{ max_tournaments: {rounds} }}"
    )


def printed(text, *arguments, ranks=1):
    """Returns the output of a run that must succeed."""
    Path("net.prototext").write_text(text)
    done = tilewise("--prototext=net.prototext", *arguments, ranks=ranks)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def stored_state(folder):
    """The arrays and scalars of a folder's latest checkpoint, by name."""
    latest = max(Path(folder).glob("step-*[0-9]"))
    manifest = json.loads((latest / "manifest.json").read_text())
    return manifest["scalars"] | {
        name: np.load(latest / file) for name, file in manifest["arrays"].items()
    }


def written_values(path, name):
    """The value list of one weights object in a file of `--write-experiment`."""
    pattern = rf'weights {{\s+name: "{name}".*?values(?:_d)?: \[(.*?)\]'
    return np.array(re.search(pattern, Path(path).read_text(), re.DOTALL)[1].split(","), float)


def write_idx(path, array):
    contents = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
    contents += array.astype(np.uint8).tobytes()
    Path(path).write_bytes(gzip.compress(contents) if str(path).endswith(".gz") else contents)


def assert_same_run(report, expected):
    assert objectives(report) == pytest.approx(objectives(expected), rel=2e-5)
    for mode, metrics in expected["metrics"].items():
        assert report["metrics"][mode] == pytest.approx(metrics, rel=2e-5)
