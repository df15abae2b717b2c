"""Writes an experiment and its batch script into a folder, and runs the script."""

import itertools
import os
import re
import shutil
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tilewise import options
from tilewise.lbann.experiment import Model, Trainer
from tilewise.lbann.proto import save_prototext
from tilewise.lbann.scripts import (
    BatchScript,
    OpenMPIBatchScript,
    Resources,
    SlurmBatchScript,
    words_of,
)
from tilewise.settings import Optimizer, Several, listed

SCHEDULERS = {"slurm": SlurmBatchScript, "openmpi": OpenMPIBatchScript}
# Set inside a job, to detect a Python reader that imports the script that launched the job.
IN_JOB = "TILEWISE_IN_JOB"


def lbann_exe() -> str:
    """The `tilewise` program that came with this package."""
    package = Path(__file__).parents[1]
    # The roots of a wheel, a build folder and an install prefix.
    for root in (package, *package.parents[1:4:2]):
        if (program := root / "bin/tilewise").is_file():
            return str(program)
    return "tilewise"


_own_program = lbann_exe


def make_timestamped_work_dir(
    work_dir: options.Path | None = None,
    job_name: str = "lbann",
    nodes: int = 1,
    procs_per_node: int = 1,
    **_others: Any,
) -> str:
    if work_dir:
        Path(work_dir).mkdir(parents=True, exist_ok=True)
        return str(Path(work_dir).absolute())
    name = re.sub(
        r"[^\w.-]",
        "_",
        f"{time.strftime('%Y%m%d_%H%M%S')}_{job_name:.100}_n{nodes}_ppn{procs_per_node}",
    )
    root = Path(os.environ.get("LBANN_EXPERIMENT_DIR", "")).absolute()
    for number in itertools.count():
        folder = root / (f"{name}_{number}" if number else name)
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        break
    return str(folder)


def make_batch_script(
    script_file: options.Path | None = None,
    work_dir: options.Path | None = None,
    *,
    scheduler: str | None = None,
    environment: Mapping[str, Any] | None = None,
    preamble_commands: Several[str] = (),
    experiment_dir: options.Path | None = None,
    **settings: Any,
) -> BatchScript:
    """`settings` are `nodes`, `procs_per_node`, `time_limit` in minutes, `job_name`, `partition`,
    `account`, `reservation`, `launcher` and `launcher_args`. The default scheduler is Slurm if it
    is installed, and else Open MPI."""
    resources = Resources(**{name: value for name, value in settings.items() if value is not None})
    scheduler = scheduler or ("slurm" if shutil.which("srun") else "openmpi")
    if scheduler.lower() not in SCHEDULERS:
        raise ValueError(
            f"the scheduler {scheduler!r} is not supported. "
            'Use "slurm" or "openmpi", whose mpirun also works in a job of another.'
        )
    folder = work_dir or experiment_dir or (script_file and Path(script_file).parent)
    folder = Path(
        make_timestamped_work_dir(
            folder, resources.job_name, resources.nodes, resources.procs_per_node
        )
    )
    script = SCHEDULERS[scheduler.lower()](
        Path(script_file or folder / "batch.sh").absolute(), folder, resources
    )
    python = os.environ.get("TILEWISE_PYTHON", sys.executable)
    script.add_environment({"TILEWISE_PYTHON": python, IN_JOB: 1, **(environment or {})})
    for command in listed(preamble_commands):
        script.add_command(command)
    return script


def run(
    trainer: Trainer,
    model: Model,
    data_reader: Any,
    optimizer: Optimizer | None,
    work_dir: options.Path | None = None,
    proto_file_name: str | None = None,
    *,
    lbann_exe: options.Path | None = None,
    lbann_args: Several[str] = (),
    procs_per_trainer: int | None = None,
    binary_protobuf: bool = False,
    overwrite_script: bool = False,
    setup_only: bool = False,
    batch_job: bool = False,
    nvprof: bool = False,
    **settings: Any,
) -> int:
    """Returns the exit status of the job, or of sbatch. `settings` are `make_batch_script`'s."""
    if IN_JOB in os.environ and sys.argv[:1] == ["-c"]:
        raise RuntimeError(
            "the reader has imported a script that calls run. "
            "Put that call under if __name__ == '__main__'."
        )
    if nvprof:
        raise ValueError("nvprof is not supported. Pass --trace=FILE or --profile in lbann_args.")
    script = make_batch_script(work_dir=work_dir, **settings)
    file = Path(
        script.work_dir,
        proto_file_name or f"experiment.proto{'bin' if binary_protobuf else 'text'}",
    )
    command = [lbann_exe or _own_program(), *words_of(lbann_args), f"--prototext={file}"]
    script.add_parallel_command(
        command + ([f"--procs_per_trainer={procs_per_trainer}"] if procs_per_trainer else [])
    )
    # Check first, so that no file of an earlier run is replaced unless its script may be.
    script.require_writable(overwrite_script)
    save_prototext(
        file,
        binary_protobuf,
        overwrite=overwrite_script,
        trainer=trainer,
        model=model,
        data_reader=data_reader,
        optimizer=optimizer,
    )
    if setup_only:
        script.write(overwrite_script)
        return 0
    return script.submit(overwrite_script) if batch_job else script.run(overwrite_script)
