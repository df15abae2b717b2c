"""Runs either side of a benchmark, and measures it."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import networks

MIB = 1 << 20


def mebibytes(field: str) -> int:
    """From this process's status, such as "VmRSS:"."""
    return int(Path("/proc/self/status").read_text().partition(field)[2].split()[0]) >> 10


@dataclass
class Outcome:
    report: dict[str, Any]
    resident_bytes: int
    wall_seconds: float

    @property
    def step_seconds(self) -> float:
        seconds: list[float] = [step["seconds"] for step in self.report["steps"]]
        return statistics.median(seconds[2:] or seconds[-1:])

    @property
    def objectives(self) -> list[float]:
        return [step["objective"] for step in self.report["steps"]]

    def follows(self, other: "Outcome") -> bool:
        """The first steps' objectives agree to a small part of how far the other's fall."""
        expected = other.objectives[:4]
        tolerance = 0.03 * abs(expected[0] - expected[-1]) + 1e-5 * abs(expected[0])
        pairs = zip(self.objectives, expected, strict=False)
        return all(a is not None and abs(a - b) <= tolerance for a, b in pairs)


# A child starts with its parent's peak memory, so a small process stands between.
WATCH = """import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(usage.ru_maxrss * 1024, time.perf_counter() - start)
sys.exit(status != 0)"""


def measure(line: list[str], folder: Path, environment: dict[str, str]) -> Outcome:
    """The last word of `line` lacks the path of the report. Memory is the largest process's."""
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.json")
        done = subprocess.run(
            [sys.executable, "-c", WATCH, *line[:-1], f"{line[-1]}{report}"],
            cwd=folder,
            env=os.environ | environment,
            stdout=subprocess.PIPE,
        )
        if done.returncode != 0:
            sys.exit(f"failed in {folder}: {' '.join(line)}")
        resident, seconds = done.stdout.split()
        return Outcome(json.loads(report.read_text()), int(resident), float(seconds))


def tilewise(command: str, folder: Path, ranks: int, *flags: str, threads: int = 1) -> Outcome:
    """Trains on so many ranks, or plans that."""
    line = ["tilewise", command, "--prototext=experiment.prototext", f"--threads={threads}", *flags]
    if command == "plan":
        line.append(f"--ranks={ranks}")
    elif ranks > 1:
        line = ["mpirun", "-n", str(ranks), *line]
    return measure([*line, "--report="], folder, {})


def pytorch_environment(saves_memory: bool = False) -> dict[str, str]:
    """Its own compiler is for torch.compile. Pinned threads and kept memory make it quicker."""
    programs = Path(os.environ["TILEWISE_PYTORCH"]).parent
    environment = {"PATH": f"{programs}:{os.environ['PATH']}", "OMP_PROC_BIND": "true"}
    if not saves_memory:
        environment |= {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 36)}
    return environment


def pytorch(name: str, mode: str, threads: int, saves_memory: bool = False) -> Outcome:
    script = [os.environ["TILEWISE_PYTORCH"], "-B", "in_pytorch.py"]
    line = [*script, name, mode, str(threads), ""]
    return measure(line, Path(__file__).parent, pytorch_environment(saves_memory))


@contextmanager
def folder_of(name: str) -> Iterator[Path]:
    """The folder of that name, or else a temporary one with the network of that name."""
    if Path(name, "experiment.prototext").exists():
        yield Path(name)
        return
    if name not in networks.ALL:
        sys.exit(f"'{name}' has no experiment.prototext, and is none of {', '.join(networks.ALL)}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, name)
        folder.mkdir()
        networks.ALL[name]().write(folder)
        yield folder
