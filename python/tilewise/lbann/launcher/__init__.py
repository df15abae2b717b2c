"""Writes an experiment and its batch script into a folder, and runs the script."""

import ctypes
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
from tilewise.display import notify
from tilewise.lbann import aliases
from tilewise.lbann.experiment import Model, Trainer
from tilewise.lbann.launcher import batch_script, overrides
from tilewise.lbann.launcher.batch_script import BatchScript, Resources, words_of
from tilewise.lbann.launcher.batch_script import lbann_exe as lbann_exe
from tilewise.lbann.launcher.mpi import MPIBatchScript
from tilewise.lbann.launcher.slurm import SlurmBatchScript
from tilewise.lbann.proto import save_prototext
from tilewise.settings import Optimizer, Several, listed

SCHEDULERS = {
    **dict.fromkeys(("slurm", "srun", "sbatch"), SlurmBatchScript),
    **dict.fromkeys(("mpi", "openmpi"), MPIBatchScript),
}
# Schedulers that get no script of their own: their command, and a variable that their jobs have.
OTHER_SCHEDULERS = {
    "lsf": ("bsub", "LSB_JOBID"),
    "flux": ("flux", "FLUX_URI"),
    "pjm": ("pjsub", "PJM_JOBID"),
}
# Scripts pass these flags of LBANN's SMILES reader whichever reader they use.
SMILES_FLAGS = {"--delimiter", "--no_header", "--num_samples", "--sequence_length", "--vocab"}
# Set inside a job, to detect a Python reader that imports the script that launched the job.
IN_JOB = "TILEWISE_IN_JOB"


def make_timestamped_work_dir(
    work_dir: options.Path | None = None,
    job_name: str = "lbann",
    nodes: int | None = None,
    procs_per_node: int | None = None,
    **_others: Any,
) -> str:
    if work_dir:
        Path(work_dir).mkdir(parents=True, exist_ok=True)
        return str(Path(work_dir).absolute())
    name = re.sub(
        r"[^\w.-]",
        "_",
        f"{time.strftime('%Y%m%d_%H%M%S')}_{job_name:.100}_n{nodes or 1}_ppn{procs_per_node or 1}",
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


def _kind_of_script(scheduler: str | None, runs_now: bool) -> type[BatchScript]:
    """Scripts often name the scheduler of the cluster that they were written on."""
    name = scheduler.lower() if scheduler else "slurm" if shutil.which("srun") else "mpi"
    if name in OTHER_SCHEDULERS:
        command, variable = OTHER_SCHEDULERS[name]
        if shutil.which(command) and variable not in os.environ:
            raise ValueError(
                f"Tilewise cannot submit to the scheduler {scheduler!r}. "
                "Run the script inside one of its jobs."
            )
    elif name not in SCHEDULERS:
        raise ValueError(f'the scheduler {scheduler!r} is not supported. Use "slurm" or "mpi".')
    elif SCHEDULERS[name] is MPIBatchScript or shutil.which("srun") or not runs_now:
        return SCHEDULERS[name]
    notify(f"the job starts from this host, and not through the scheduler {scheduler!r}")
    return MPIBatchScript


def make_batch_script(
    script_file: options.Path | None = None,
    work_dir: options.Path | None = None,
    *,
    scheduler: str | None = None,
    environment: Mapping[str, Any] | None = None,
    preamble_commands: Several[str] = (),
    preamble_cmds: Several[str] = (),
    experiment_dir: options.Path | None = None,
    _runs_now: bool = False,
    **settings: Any,
) -> BatchScript:
    """`settings` are `nodes`, `procs_per_node`, `time_limit` in minutes, `job_name`, `partition`,
    `account`, `reservation`, `launcher` and `launcher_args`. The default scheduler is Slurm if it
    is installed, and else MPI's launcher."""
    settings |= overrides.settings()
    scheduler = settings.pop("scheduler", scheduler)
    preamble = [*listed(preamble_commands), *listed(preamble_cmds)]
    # A preamble may load the module that has srun.
    kind = _kind_of_script(scheduler, _runs_now and not preamble)
    resources = Resources(**{name: value for name, value in settings.items() if value is not None})
    folder = work_dir or experiment_dir or (script_file and Path(script_file).parent)
    folder = make_timestamped_work_dir(
        folder, resources.job_name, resources.nodes, resources.procs_per_node
    )
    script = kind(script_file, folder, **settings)
    python = os.environ.get("TILEWISE_PYTHON", sys.executable)
    variables = {"TILEWISE_PYTHON": python, IN_JOB: 1, **(environment or {})}
    script.add_environment(variables)
    for command in preamble:
        script.add_command(command)
    # For data sets that import lbann. Another Python need not have Tilewise.
    if variables["TILEWISE_PYTHON"] == sys.executable:
        script.add_python_path(aliases.SEARCH_PATH)
    return script


def _without_smiles_flags(flags: list[str]) -> list[str]:
    if idle := SMILES_FLAGS.intersection(flag.partition("=")[0] for flag in flags):
        notify(f"the SMILES reader's flags have no effect: {', '.join(sorted(idle))}")
    return overrides.without(flags, idle)


def _has_gpu_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def _device_flags(model: Model, flags: list[str]) -> list[str]:
    """On a host without GPUs, LBANN runs every layer on the CPU."""
    wants_gpu = any(str(layer.device).lower() == "gpu" for layer in getattr(model, "layers", ()))
    is_chosen = any(
        flag.startswith(("--device", "--default-device", "--disable_cuda")) for flag in flags
    )
    if not wants_gpu or is_chosen or _has_gpu_driver():
        return []
    notify("this host has no GPU driver, so the layers that name a GPU run on the CPU")
    return ["--device=cpu"]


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
    nvprof_output_name: str | None = None,
    profiler_cmd: Several[str] | None = None,
    **settings: Any,
) -> int:
    """Returns the exit status of the job, or of sbatch. `settings` are `make_batch_script`'s."""
    if IN_JOB in os.environ and sys.argv[:1] == ["-c"]:
        raise RuntimeError(
            "the reader has imported a script that calls run. "
            "Put that call under if __name__ == '__main__'."
        )
    if nvprof or nvprof_output_name:
        raise ValueError("nvprof is not supported. Pass --trace=FILE or --profile in lbann_args.")
    runs_now = not setup_only and not batch_job
    script = make_batch_script(work_dir=work_dir, _runs_now=runs_now, **settings)
    file = Path(
        script.work_dir,
        proto_file_name or f"experiment.proto{'bin' if binary_protobuf else 'text'}",
    )
    flags = [*_without_smiles_flags(words_of(lbann_args)), f"--prototext={file}"]
    if procs_per_trainer:
        flags.append(f"--procs_per_trainer={procs_per_trainer}")
    flags = overrides.with_program_flags(flags)
    if runs_now and isinstance(script, MPIBatchScript) and script.nodes == 1:
        flags += _device_flags(model, flags)
    program = lbann_exe or batch_script.lbann_exe()
    script.add_parallel_command([*words_of(profiler_cmd), program, *flags])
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
