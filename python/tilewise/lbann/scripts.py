"""Batch scripts for Open MPI and Slurm. User-supplied text is shell-quoted."""

import itertools
import os
import re
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from tilewise import _engine
from tilewise.display import notify
from tilewise.settings import Several, listed


def words_of(arguments: Several[Any]) -> list[str]:
    """A string is split as a shell would. An item of a list is one word, unless it has several
    flags, or a flag and its value."""
    if isinstance(arguments, str):
        return shlex.split(arguments)
    words: list[str] = []
    for item in map(str, listed(arguments)):
        for part in re.split(r"\s+(?=--\w)", item) if item.startswith("-") else [item]:
            words += part.split(maxsplit=1) if re.match(r"-[\w-]+\s", part) else [part]
    return [word for word in words if word]


@dataclass
class Resources:
    nodes: int = 1
    procs_per_node: int = 1
    # In minutes.
    time_limit: float | None = None
    job_name: str = "lbann"
    partition: str | None = None
    account: str | None = None
    reservation: str | None = None
    launcher: str | None = None
    launcher_args: Several[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        for name in ("nodes", "procs_per_node"):
            if not str(count := getattr(self, name)).isdigit() or int(count) < 1:
                raise ValueError(f"{name} is {count!r}. Use a whole number from 1.")
        self.nodes, self.procs_per_node = int(self.nodes), int(self.procs_per_node)
        if self.time_limit is not None and not self.time_limit > 0:
            raise ValueError(f"time_limit is {self.time_limit}. Use a positive number of minutes.")

    @property
    def ranks(self) -> int:
        return self.nodes * self.procs_per_node

    @property
    def seconds(self) -> int:
        return max(round(60 * (self.time_limit or 0)), 1)


def _copy_lines(source: IO[str], log: Path, screen: IO[str]) -> None:
    with log.open("w") as file:
        for line in source:
            for target in (file, screen):
                target.write(line)
                target.flush()


class BatchScript:
    """A shell script that runs in `work_dir`, and logs to out.log and err.log there."""

    def __init__(self, script_file: Path, work_dir: Path, resources: Resources) -> None:
        self.script_file, self.work_dir, self.resources = str(script_file), str(work_dir), resources
        self.header = ["#!/bin/bash"]
        self.body = [f"cd {shlex.quote(self.work_dir)} || exit"]

    def add_header_line(self, line: str) -> None:
        self.header.append(line)

    def add_body_line(self, line: str) -> None:
        self.body.append(line)

    def add_command(self, command: Several[Any]) -> None:
        """A string is a line for the shell. A list is a command's words, which are quoted."""
        self.body.append(_line_of(command))

    def add_environment(self, variables: Mapping[str, Any]) -> None:
        for name, value in variables.items():
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                raise ValueError(f"{name!r} cannot be the name of an environment variable.")
            self.body.append(f"export {name}={shlex.quote(str(value))}")

    def add_parallel_command(
        self, command: Several[Any], work_dir: str | None = None, **changes: Any
    ) -> None:
        """Like `add_command`, under the launcher. `changes` override the script's resources."""
        resources = replace(
            self.resources, **{key: value for key, value in changes.items() if value is not None}
        )
        line = f"{shlex.join(self._launcher(resources))} {_line_of(command)}".strip()
        self.body.append(f"(cd {shlex.quote(str(work_dir))} && {line})" if work_dir else line)

    def _launcher(self, resources: Resources) -> list[str]:
        raise NotImplementedError

    def require_writable(self, overwrite: bool) -> None:
        if Path(self.script_file).exists() and not overwrite:
            raise FileExistsError(
                f"'{self.script_file}' exists. Pass overwrite_script=True, or use another work_dir."
            )

    def write(self, overwrite: bool = False) -> None:
        self.require_writable(overwrite)
        path = Path(self.script_file)
        path.parent.mkdir(parents=True, exist_ok=True)
        text = "\n".join([*self.header, "", *self.body, ""])
        _engine.write_output(str(path), os.fsencode(text), overwrite)
        path.chmod(0o755)

    def _keep_earlier_logs(self) -> None:
        """Renames existing logs with a numeric suffix, as in out.log.1."""
        for name in ("out.log", "err.log"):
            log = Path(self.work_dir, name)
            if log.is_file() and log.stat().st_size > 0:
                names = (Path(f"{log}.{number}") for number in itertools.count(1))
                log.rename(next(one for one in names if not one.exists()))

    def run(self, overwrite: bool = False) -> int:
        """Returns the exit status."""
        self.write(overwrite)
        self._keep_earlier_logs()
        pipe = subprocess.PIPE
        with subprocess.Popen(
            ["bash", self.script_file],
            stdout=pipe,
            stderr=pipe,
            text=True,
            errors="replace",
            process_group=0,
            stdin=subprocess.DEVNULL,
        ) as job:
            streams = [(job.stdout, "out.log", sys.stdout), (job.stderr, "err.log", sys.stderr)]
            copiers = [
                threading.Thread(
                    target=_copy_lines, args=(source, Path(self.work_dir, log), screen)
                )
                for source, log, screen in streams
            ]
            for copier in copiers:
                copier.start()
            try:
                return job.wait()
            except KeyboardInterrupt:
                # Forward Ctrl-C, from a terminal or a notebook, so that the job can checkpoint.
                os.killpg(job.pid, signal.SIGINT)
                raise
            finally:
                for copier in copiers:
                    copier.join()

    def submit(self, overwrite: bool = False) -> int:
        raise ValueError(
            'Open MPI has no queue to submit to. Leave out batch_job, or pass scheduler="slurm".'
        )


def _line_of(command: Several[Any]) -> str:
    return command if isinstance(command, str) else shlex.join(map(str, listed(command)))


class OpenMPIBatchScript(BatchScript):
    def _launcher(self, resources: Resources) -> list[str]:
        for name in ("partition", "account", "reservation"):
            if getattr(resources, name):
                notify(f"{name} has no effect without Slurm")
        extra = words_of(resources.launcher_args)
        if resources.time_limit:
            extra += ["--timeout", str(resources.seconds)]
        if resources.nodes > 1:
            extra += ["--map-by", f"ppr:{resources.procs_per_node}:node"]
        if resources.ranks == 1 and not extra and not resources.launcher:
            return []
        # No binding by default: the ranks divide a node's cores among themselves.
        binding = (
            [] if any(word.startswith("--bind-to") for word in extra) else ["--bind-to", "none"]
        )
        return [
            *words_of(resources.launcher or "mpirun"),
            "-n",
            str(resources.ranks),
            *binding,
            *extra,
        ]


class SlurmBatchScript(BatchScript):
    def __init__(self, script_file: Path, work_dir: Path, resources: Resources) -> None:
        super().__init__(script_file, work_dir, resources)
        logs = _as_file_pattern(self.work_dir)
        places = {"chdir": self.work_dir, "output": f"{logs}/out.log", "error": f"{logs}/err.log"}
        for name, value in (places | _slurm_settings(resources)).items():
            self.add_header_line(f"#SBATCH --{name}={_for_sbatch(name, value)}")

    def _launcher(self, resources: Resources) -> list[str]:
        # Outside an allocation, srun makes one of its own.
        settings = [f"--{name}={value}" for name, value in _slurm_settings(resources).items()]
        return [
            *words_of(resources.launcher or "srun"),
            *settings,
            "--kill-on-bad-exit",
            *words_of(resources.launcher_args),
        ]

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
