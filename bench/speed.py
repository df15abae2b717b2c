"""Benchmarks of training: speed.py steps|start|split|footprint [NETWORK...]."""

import os
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import chart
import networks
from runs import MIB, Outcome, folder_of, pytorch, tilewise

CORES = len(os.sched_getaffinity(0))
ROUNDS = 3
CHART = Path(__file__).resolve().parents[1] / "build" / "speed.svg"


def best_of_rounds(
    runs: dict[str, Callable[[], Outcome]], rounds: int = ROUNDS
) -> dict[str, Outcome]:
    """The runs take turns, so that noise meets them all, and each keeps its best."""
    outcomes = [{label: run() for label, run in runs.items()} for _ in range(rounds)]
    return {
        label: min((each[label] for each in outcomes), key=lambda outcome: outcome.step_seconds)
        for label in runs
    }


def require_same_training(ours: Outcome, theirs: Outcome) -> None:
    if not ours.follows(theirs):
        sys.exit(f"the objectives {ours.objectives[:4]} are not PyTorch's, {theirs.objectives[:4]}")


def speed_up(name: str, folder: Path) -> float:
    modes = ["eager", "channels_last", "compile"]
    ours: dict[str, Callable[[], Outcome]] = {
        "threads": partial(tilewise, "train", folder, 1, threads=CORES),
        "ranks": partial(tilewise, "train", folder, CORES, "--split=auto"),
        "exact": partial(tilewise, "train", folder, 1, "--exact-convolution", threads=CORES),
    }
    best = best_of_rounds({mode: partial(pytorch, name, mode, CORES) for mode in modes} | ours)
    for label in ours:
        require_same_training(best[label], best["eager"])
    seconds = {label: outcome.step_seconds for label, outcome in best.items()}
    ratio = min(seconds[mode] for mode in modes) / min(seconds["threads"], seconds["ranks"])
    times = "  ".join(f"{label} {1e3 * value:.1f}" for label, value in seconds.items())
    print(
        f"{name:12} PyTorch {best['eager'].report['version']}, ms: {times}  {ratio:.2f}x",
        flush=True,
    )
    return ratio


def steps(names: list[str]) -> None:
    """Step times beside PyTorch's fastest mode, on all cores."""
    ratios = {}
    for name in names or networks.SPEED:
        with folder_of(name) as folder:
            ratios[name] = speed_up(name, folder)
    ratios["geometric mean"] = statistics.geometric_mean(ratios.values())
    CHART.write_text(chart.bars("Speed of a training step, over PyTorch's fastest mode", ratios))
    print(f"geometric mean {ratios['geometric mean']:.2f}x; the chart is {CHART}")


def start(names: list[str]) -> None:
    """All of a one-rank run's time but the steps after its first, in the median of five."""
    for name in names or ["resnet18"]:
        with folder_of(name) as folder:
            runs = [tilewise("train", folder, 1, threads=CORES) for _ in range(5)]
        seconds = statistics.median(
            run.wall_seconds - sum(step["seconds"] for step in run.report["steps"][1:])
            for run in runs
        )
        first = statistics.median(run.report["steps"][0]["seconds"] for run in runs)
        print(f"{name:12} {seconds - first:.2f} s to the first step, which takes {first:.2f} s")


def split(names: list[str]) -> None:
    """One rank against two that split the depth, each with one thread."""
    for name in names or ["cosmoflow", "unet3d"]:
        with folder_of(name) as folder:
            runs: dict[str, Callable[[], Outcome]] = {
                f"{ranks}": partial(tilewise, "train", folder, ranks, f"--split=depth={ranks}")
                for ranks in (1, 2)
            }
            one, two = (outcome.step_seconds for outcome in best_of_rounds(runs, 5).values())
        times = f"1 rank {1e3 * one:.0f} ms  2 ranks {1e3 * two:.0f} ms"
        print(f"{name:12} {times}  efficiency {one / two / 2:.2f}")


def footprint(names: list[str]) -> None:
    """The peak memory of PyTorch's leaner layout, and of the fullest rank."""
    for name in names or ["unet3d-160"]:
        eager, last = (pytorch(name, mode, CORES, True) for mode in ("eager", "channels_last"))
        theirs = min(eager.resident_bytes, last.resident_bytes)
        print(f"{name:12} PyTorch {theirs // MIB} MiB")
        with folder_of(name) as folder:
            for ranks in (1, 2, 4):
                ours = tilewise("train", folder, ranks, f"--split=depth={ranks}")
                require_same_training(ours, eager)
                own = ours.resident_bytes
                print(f"  {ranks} rank(s) {own // MIB} MiB; PyTorch takes {theirs / own:.2f}x that")


def main() -> None:
    jobs = {job.__name__: job for job in (steps, start, split, footprint)}
    if len(sys.argv) < 2 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    if unknown := set(sys.argv[2:]) - set(networks.ALL):
        sys.exit(f"there is no network '{min(unknown)}'. Use {', '.join(networks.ALL)}.")
    jobs[sys.argv[1]](sys.argv[2:])


if __name__ == "__main__":
    main()
