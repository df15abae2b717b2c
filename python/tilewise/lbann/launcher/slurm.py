"""Batch scripts for Slurm."""

import re
import shlex
import subprocess
from typing import Any

from tilewise.lbann.launcher.batch_script import BatchScript, Resources, words_of


class SlurmBatchScript(BatchScript):
    remedy = 'Run it where Slurm is, or pass scheduler="mpi".'

    def __init__(self, *args: Any, **settings: Any) -> None:
        super().__init__(*args, **settings)
        logs = _as_file_pattern(self.work_dir)
        places = {"chdir": self.work_dir, "output": f"{logs}/out.log", "error": f"{logs}/err.log"}
        for name, value in (places | _slurm_settings(self)).items():
            self.add_header_line(f"#SBATCH --{name}={_for_sbatch(name, value)}")

    def _launcher(self, resources: Resources) -> list[str]:
        # Outside an allocation, srun makes one of its own.
        settings = [f"--{name}={value}" for name, value in _slurm_settings(resources).items()]
        words = words_of(resources.launcher or "srun")
        self.needed.append(words[0])
        return [*words, *settings, "--kill-on-bad-exit", *words_of(resources.launcher_args)]

    def submit(self, overwrite: bool = False) -> int:
        self.write(overwrite)
        self._keep_earlier_logs()
        return subprocess.run(["sbatch", self.script_file], check=False).returncode


def _slurm_settings(resources: Resources) -> dict[str, str]:
    minutes, seconds = divmod(resources.seconds, 60)
    settings = {
        "job-name": resources.job_name,
        "nodes": resources.nodes,
        "ntasks": resources.ranks,
        "ntasks-per-node": resources.procs_per_node,
        "time": resources.time_limit and f"{minutes}:{seconds:02}",
        "partition": resources.partition,
        "account": resources.account,
        "reservation": resources.reservation,
    }
    return {name: str(value) for name, value in settings.items() if value}


def _as_file_pattern(path: str) -> str:
    """Escapes a path. Slurm expands specifiers such as %j, unless the pattern has a backslash."""
    return path.replace("\\", "\\\\") if "\\" in path else path.replace("%", "%%")


def _for_sbatch(name: str, value: str) -> str:
    """Quotes a directive's value. sbatch parses quotes and backslashes, but not line breaks."""
    if re.search(r"[\x00-\x1f]", value):
        raise ValueError(
            f"Slurm's {name} cannot be {value!r}, "
            "which has a line break or another control character."
        )
    if shlex.quote(value) == value:
        return value
    return '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'
