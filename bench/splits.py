"""Benchmarks of the planner: splits.py auto|memory|scaling [FOLDER...].

Each folder holds an experiment.prototext. Without any, a generated U-Net serves.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import unet3d

MIB = 1 << 20
ROUNDS = 5


@dataclass
class Outcome:
    report: dict[str, Any]
    resident_bytes: int
    wall_seconds: float

    @property
    def step_seconds(self) -> float:
        seconds: list[float] = [step["seconds"] for step in self.report["steps"]]
        return statistics.median(seconds[2:] or seconds[1:])


def run(command: str, folder: Path, ranks: int, *flags: str) -> Outcome:
    """Trains on so many ranks of one thread each, or plans that."""
    with tempfile.NamedTemporaryFile("r") as report:
        line = ["tilewise", command, "--prototext=experiment.prototext", "--threads=1", *flags]
        line += [f"--report={report.name}", *[f"--ranks={ranks}"] * (command == "plan")]
        launcher = ["mpirun", "-n", str(ranks)] if command == "train" and ranks > 1 else []
        start = time.perf_counter()
        child = subprocess.Popen(launcher + line, cwd=folder, stdout=subprocess.DEVNULL)
        # The usage includes the largest of the processes that the launcher waited for.
        _, status, usage = os.wait4(child.pid, 0)
        if status != 0:
            sys.exit(f"failed in {folder}: {' '.join(launcher + line)}")
        seconds = time.perf_counter() - start
        return Outcome(json.loads(Path(report.name).read_text()), usage.ru_maxrss * 1024, seconds)


def auto(folder: Path) -> None:
    """Step times on 2 ranks. Rounds take turns, and each split keeps its best."""
    explicit = [f"{axis}=2" for axis in ["sample", "channel", "filter", "depth", "height", "width"]]
    ranks = {"sample=1": 1} | dict.fromkeys([*explicit, "auto"], 2)
    best = dict.fromkeys(ranks, float("inf"))
    for _ in range(ROUNDS):
        for split, count in ranks.items():
            seconds = run("train", folder, count, f"--split={split}").step_seconds
            best[split] = min(best[split], seconds)
    print(folder.name)
    for split, count in ranks.items():
        plan = run("plan", folder, count, f"--split={split}").report
        error = plan["predicted_seconds"] / best[split] - 1
        print(
            f"  {split:10} {best[split] * 1e3:8.1f} ms  model {error:+4.0%}  {plan['arrangement']}"
        )
    print(f"  auto takes {best['auto'] / min(best[split] for split in explicit):.2f} of the best")


def memory(folder: Path) -> None:
    """Planned and resident memory, without a limit and with room for 55% of the plan."""
    print(folder.name)
    for ranks in [1, 2, 4]:
        free = run("plan", folder, ranks, "--split=auto").report
        overhead = free["overhead_bytes"]
        limit = overhead + free["planned_bytes"] * 55 // 100
        unlimited = run("train", folder, ranks, "--split=auto")
        rows = [("no limit", unlimited)]
        flags = ["--split=auto", f"--memory-limit={limit}"]
        check = [
            "tilewise",
            "plan",
            "--prototext=experiment.prototext",
            "--threads=1",
            f"--ranks={ranks}",
        ]
        if subprocess.run(check + flags, cwd=folder, capture_output=True).returncode == 0:
            rows.append((f"limit {limit // MIB}", run("train", folder, ranks, *flags)))
        else:
            print(f"  {ranks} rank(s): nothing fits {limit // MIB} MiB")
        for label, outcome in rows:
            print(
                f"  {ranks} rank(s), {label:10}: planned {outcome.report['planned_bytes'] // MIB}"
                f" + overhead {overhead // MIB}, resident {outcome.resident_bytes // MIB} MiB,"
                f" time x {outcome.step_seconds / unlimited.step_seconds:.2f}"
            )


def scaling(folder: Path) -> None:
    """What the cost model predicts, and what it takes to find that out."""
    alone = run("plan", folder, 1).report["predicted_seconds"]
    for ranks in [64, 512, 4096, 16384]:
        outcome = run("plan", folder, ranks, "--split=auto")
        plan = outcome.report
        print(
            f"{ranks} ranks ({plan['arrangement']}): {plan['planned_bytes'] // MIB} MiB,"
            f" predicted {plan['predicted_seconds']:.3g} s,"
            f" efficiency {alone / ranks / plan['predicted_seconds']:.2f};"
            f" planned in {outcome.wall_seconds:.1f} s and {outcome.resident_bytes // MIB} MiB"
        )


# Each with the side and the steps of its own U-Net.
JOBS: dict[str, tuple[Callable[[Path], None], int, int]] = {
    "auto": (auto, 64, 5),
    "memory": (memory, 160, 2),
    "scaling": (scaling, 1024, 1),
}


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] not in JOBS:
        sys.exit(__doc__)
    job, side, steps = JOBS[sys.argv[1]]
    with tempfile.TemporaryDirectory() as scratch:
        generated = Path(scratch, f"unet3d-{side}")
        generated.mkdir()
        (generated / "experiment.prototext").write_text(unet3d.experiment(side, steps))
        for folder in list(map(Path, sys.argv[2:])) or [generated]:
            job(folder)


if __name__ == "__main__":
    main()
