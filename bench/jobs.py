"""Runs commands against a deadline, and carries on whatever becomes of them."""

import os
import signal
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Result:
    """`status` is ok, FAILED, unfinished or skipped."""

    name: str
    status: str
    detail: str = ""
    output: str = ""


def last_words(output: str) -> str:
    """The first line that names an error, or else the last line."""
    lines = [line.strip() for line in output.splitlines() if line.strip(" =-")]
    return next((line for line in lines if "error" in line.lower()), lines[-1] if lines else "")


@dataclass
class Jobs:
    log: Path
    deadline: float
    _writing: threading.Lock = field(default_factory=threading.Lock)

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def run(self, name: str, command: list[str], variables: dict[str, str] | None = None) -> Result:
        """Its output is appended to the log, in one piece."""
        if self.seconds_left() < 3:
            return Result(name, "unfinished", "no time left")
        with tempfile.TemporaryFile("w+", errors="replace") as file:
            try:
                job = subprocess.Popen(
                    command,
                    env=os.environ | (variables or {}),
                    stdin=subprocess.DEVNULL,
                    stdout=file,
                    stderr=file,
                    start_new_session=True,
                )
            except OSError as problem:
                return Result(name, "FAILED", str(problem))
            try:
                with suppress(subprocess.TimeoutExpired):
                    job.wait(self.seconds_left())
                status = job.returncode
            finally:
                stop(job)
            file.seek(0)
            output = file.read()
        with self._writing, self.log.open("a") as log:
            log.write(f"==== {name}: {' '.join(command)}\n{output}\n")
        if status is None and "ERROR" not in output:
            return Result(name, "unfinished", "stopped at the time limit", output)
        if status != 0:
            return Result(name, "FAILED", last_words(output) or f"exit {status}", output)
        return Result(name, "ok", "", output)


def stop(job: subprocess.Popen[bytes]) -> None:
    """A launcher gets a moment to end its ranks, which are in groups of their own."""
    for how in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(job.pid, how)
            job.wait(2)
