"""Runs commands against a deadline, and carries on whatever becomes of them."""

import os
import re
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Result:
    """`status` is ok, FAILED, TIMED OUT or skipped."""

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
    logs: Path
    deadline: float

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def run(
        self,
        name: str,
        command: list[str],
        seconds: float,
        folder: Path | None = None,
        variables: dict[str, str] | None = None,
    ) -> Result:
        """Its output goes to a log of that name."""
        seconds = min(seconds, self.seconds_left())
        if seconds < 3:
            return Result(name, "skipped", "no time left")
        log = self.logs / (re.sub(r"\W+", "-", name) + ".log")
        try:
            with log.open("w") as file:
                job = subprocess.Popen(
                    command,
                    cwd=folder,
                    env=os.environ | (variables or {}),
                    stdin=subprocess.DEVNULL,
                    stdout=file,
                    stderr=file,
                    start_new_session=True,
                )
        except OSError as problem:
            return Result(name, "FAILED", str(problem))
        try:
            job.wait(seconds)
        except subprocess.TimeoutExpired:
            return Result(name, "TIMED OUT", f"after {seconds:.0f} s")
        finally:
            stop(job)
        output = log.read_text(errors="replace")
        if job.returncode != 0:
            return Result(name, "FAILED", last_words(output) or f"exit {job.returncode}", output)
        return Result(name, "ok", "", output)


def stop(job: subprocess.Popen[bytes]) -> None:
    """A launcher gets a moment to end its ranks, which are in groups of their own."""
    for how in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(job.pid, how)
            job.wait(2)
