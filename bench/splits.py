"""Benchmarks of the planner: splits.py auto|memory|scaling [NETWORK or FOLDER...].

Each folder holds an experiment.prototext.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import networks
import unet3d
from runs import MIB, folder_of, tilewise

ROUNDS = 2


def auto(folder: Path) -> None:
    """Step times on 2 ranks. Rounds take turns, and each split keeps its best."""
    explicit = [f"{axis}=2" for axis in ["sample", "channel", "filter", "depth", "height", "width"]]
    ranks = {"sample=1": 1} | dict.fromkeys([*explicit, "auto"], 2)
    best = dict.fromkeys(ranks, float("inf"))
    for _ in range(ROUNDS):
        for split, count in ranks.items():
            seconds = tilewise("train", folder, count, f"--split={split}").step_seconds
            best[split] = min(best[split], seconds)
    print(folder.name)
    for split, count in ranks.items():
        plan = tilewise("plan", folder, count, f"--split={split}").report
        error = plan["predicted_seconds"] / best[split] - 1
        print(
            f"  {split:10} {best[split] * 1e3:8.1f} ms  model {error:+4.0%}  {plan['arrangement']}"
        )
    print(f"  auto takes {best['auto'] / min(best[split] for split in explicit):.2f} of the best")


def memory(folder: Path) -> None:
    """Planned and resident memory, without a limit and with room for 55% of the plan."""
    print(folder.name)
    for ranks in [1, 2, 4]:
        free = tilewise("plan", folder, ranks, "--split=auto").report
        overhead = free["overhead_bytes"]
        limit = overhead + free["planned_bytes"] * 55 // 100
        unlimited = tilewise("train", folder, ranks, "--split=auto")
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
            rows.append((f"limit {limit // MIB}", tilewise("train", folder, ranks, *flags)))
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
    alone = tilewise("plan", folder, 1).report["predicted_seconds"]
    for ranks in [64, 512, 4096, 16384]:
        outcome = tilewise("plan", folder, ranks, "--split=auto")
        plan = outcome.report
        print(
            f"{ranks} ranks ({plan['arrangement']}): {plan['planned_bytes'] // MIB} MiB,"
            f" predicted {plan['predicted_seconds']:.3g} s,"
            f" efficiency {alone / ranks / plan['predicted_seconds']:.2f};"
            f" planned in {outcome.wall_seconds:.1f} s and {outcome.resident_bytes // MIB} MiB"
        )


def main() -> None:
    jobs = {job.__name__: job for job in (auto, memory, scaling)}
    if len(sys.argv) < 2 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as huge:
        Path(huge, "experiment.prototext").write_text(unet3d.experiment(1024, 1))
        defaults = {"auto": list(networks.SPEED), "memory": ["unet3d-160"], "scaling": [huge]}
        for name in sys.argv[2:] or defaults[sys.argv[1]]:
            with folder_of(name) as folder:
                jobs[sys.argv[1]](folder)


if __name__ == "__main__":
    main()
