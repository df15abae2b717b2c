"""A job's shell script. User-supplied text is shell-quoted."""

import itertools
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import IO, Any

from tilewise import _engine, options
from tilewise.lbann.launcher import overrides
from tilewise.settings import Several, listed

COMMAND_NOT_FOUND = 127


def lbann_exe() -> str:
    """The `tilewise` program that came with this package."""
    package = Path(__file__).parents[2]
    # The roots of a wheel, a build folder and an install prefix.
    for root in (package, *package.parents[1:4:2]):
        if (program := root / "bin/tilewise").is_file():
            return str(program)
    return "tilewise"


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


def _chosen(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def _copy_lines(source: IO[str], log: str, screen: IO[str]) -> None:
    with open(log, "w") as file:
        for line in source:
            for target in (file, screen):
                target.write(line)
                target.flush()


class BatchScript(Resources):
    """A shell script that runs in `work_dir`, and logs to out.log and err.log there.

    `settings` are those of `Resources`. A subclass names the launcher of parallel commands.
    """

    # What to do if the launcher is not installed.
    remedy = ""

    def __init__(
        self,
        script_file: options.Path | None = None,
        work_dir: options.Path | None = None,
        interpreter: str = "/bin/bash",
        **settings: Any,
    ) -> None:
        super().__init__(**_chosen(settings))
        folder = Path(work_dir or "").absolute()
        self.work_dir = str(folder)
        self.script_file = str(Path(script_file or folder / "batch.sh").absolute())
        self.out_log_file, self.err_log_file = str(folder / "out.log"), str(folder / "err.log")
        self.interpreter = interpreter
        self.header = [f"#!{interpreter}"]
        self.body = [f"cd {shlex.quote(self.work_dir)} || exit"]
        self.exported: list[str] = []
        # The launchers of its parallel commands.
        self.needed: list[str] = []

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
            self.exported.append(name)

    def add_python_path(self, folder: str) -> None:
        """Puts `folder` first on the PYTHONPATH that the script has when it runs."""
        self.body.append(f'export PYTHONPATH={shlex.quote(folder)}"${{PYTHONPATH:+:$PYTHONPATH}}"')
        self.exported.append("PYTHONPATH")

    def add_parallel_command(
        self, command: Several[Any], work_dir: str | None = None, **changes: Any
    ) -> None:
        """Like `add_command`, under the launcher. `changes` override the script's resources."""
        own = {one.name: getattr(self, one.name) for one in fields(Resources)}
        launcher = self._launcher(Resources(**own | _chosen(changes)))
        if isinstance(command, str):
            if lbann_exe() in command:
                command = " ".join([command, *map(shlex.quote, overrides.program_flags())])
        elif lbann_exe() in (command := list(map(str, listed(command)))):
            command = overrides.with_program_flags(command)
        line = f"{shlex.join(launcher)} {_line_of(command)}".strip()
        self.body.append(f"(cd {shlex.quote(str(work_dir))} && {line})" if work_dir else line)

    def _launcher(self, resources: Resources) -> list[str]:
        raise NotImplementedError(
            "a plain BatchScript has no launcher. Use lbann.launcher.make_batch_script."
        )

    def require_writable(self, overwrite: bool) -> None:
        if Path(self.script_file).exists() and not overwrite:
            raise FileExistsError(
                f"'{self.script_file}' exists. Pass overwrite_script=True, or use another work_dir."
            )

    def write(self, overwrite: bool = False) -> None:
        self.require_writable(overwrite)
        path = Path(self.script_file)
        for folder in (path.parent, Path(self.work_dir)):
            folder.mkdir(parents=True, exist_ok=True)
        text = "\n".join([*self.header, "", *self.body, ""])
        _engine.write_output(str(path), os.fsencode(text), overwrite)
        path.chmod(0o755)

    def _keep_earlier_logs(self) -> None:
        """Renames existing logs with a numeric suffix, as in out.log.1."""
        for log in map(Path, (self.out_log_file, self.err_log_file)):
            if log.is_file() and log.stat().st_size > 0:
                names = (Path(f"{log}.{number}") for number in itertools.count(1))
                log.rename(next(one for one in names if not one.exists()))

    def run(self, overwrite: bool = False) -> int:
        """Returns the exit status."""
        self.write(overwrite)
        self._keep_earlier_logs()
        pipe = subprocess.PIPE
        with subprocess.Popen(
            [*shlex.split(self.interpreter), self.script_file],
            stdout=pipe,
            stderr=pipe,
            text=True,
            errors="replace",
            process_group=0,
            stdin=subprocess.DEVNULL,
        ) as job:
            copiers = [
                threading.Thread(target=_copy_lines, args=stream)
                for stream in (
                    (job.stdout, self.out_log_file, sys.stdout),
                    (job.stderr, self.err_log_file, sys.stderr),
                )
            ]
            for copier in copiers:
                copier.start()
            try:
                status = job.wait()
            except KeyboardInterrupt:
                # Forward Ctrl-C, from a terminal or a notebook, so that the job can checkpoint.
                os.killpg(job.pid, signal.SIGINT)
                raise
            finally:
                for copier in copiers:
                    copier.join()
        # Checked afterwards, since the script itself may put the launcher on PATH.
        if status == COMMAND_NOT_FOUND:
            for program in self.needed:
                if not shutil.which(program):
                    raise FileNotFoundError(f"the job needs '{program}'. {self.remedy}")
        return status

    def submit(self, overwrite: bool = False) -> int:
        raise ValueError(
            'MPI has no queue to submit to. Leave out batch_job, or pass scheduler="slurm".'
        )


def _line_of(command: Several[Any]) -> str:
    return command if isinstance(command, str) else shlex.join(map(str, listed(command)))
