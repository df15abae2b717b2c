"""Batch scripts for the launcher of Open MPI, and for Hydra, which MPICH and Intel MPI have."""

import shutil
import subprocess
import sys
from pathlib import Path

from tilewise.display import notify
from tilewise.lbann.launcher.batch_script import BatchScript, Resources, words_of

LAUNCHERS = ("mpirun", "mpiexec")


def find_launcher() -> str | None:
    """On PATH, or else beside Python, where pip puts it in an environment that is not activated."""
    beside_python = (str(Path(sys.executable).with_name(name)) for name in LAUNCHERS)
    return next(filter(shutil.which, (*LAUNCHERS, *beside_python)), None)


def _is_open_mpi(launcher: str) -> bool:
    if not shutil.which(launcher):
        return False
    version = subprocess.run(
        [launcher, "--version"], capture_output=True, stdin=subprocess.DEVNULL, check=False
    )
    return b"open-mpi.org" in version.stdout or b"Open MPI" in version.stdout


class MPIBatchScript(BatchScript):
    remedy = (
        "Several processes need the launcher of an MPI. "
        "Install MPICH with 'pip install mpich', or Open MPI, or use one process."
    )

    def _launcher(self, resources: Resources) -> list[str]:
        for name in ("partition", "account", "reservation"):
            if getattr(resources, name):
                notify(f"{name} has no effect without Slurm")
        extra, seconds = words_of(resources.launcher_args), str(resources.seconds)
        if resources.ranks == 1 and not extra and not resources.launcher:
            return ["timeout", "--foreground", seconds] if resources.time_limit else []
        words = (
            words_of(resources.launcher) if resources.launcher else [find_launcher() or "mpiexec"]
        )
        self.needed.append(words[0])
        words += ["-n", str(resources.ranks)]
        if not _is_open_mpi(words[0]):
            if resources.nodes > 1:
                words += ["-ppn", str(resources.procs_per_node)]
            limit = ["env", f"MPIEXEC_TIMEOUT={seconds}"] if resources.time_limit else []
            return limit + words + extra
        if resources.time_limit:
            words += ["--timeout", seconds]
        # No binding by default: the ranks divide a node's cores among themselves.
        if not any(word.startswith("--bind-to") for word in extra):
            words += ["--bind-to", "none"]
        if resources.nodes > 1:
            words += ["--map-by", f"ppr:{resources.procs_per_node}:node"]
            # Unlike Hydra, Open MPI passes other hosts only the variables that it is told to.
            words += [word for name in dict.fromkeys(self.exported) for word in ("-x", name)]
        return words + extra


OpenMPIBatchScript = MPIBatchScript
