"""Benchmarks of the Python package: imported.py [NETWORK...].

MONAI's networks train in PyTorch, through `fit`, and in the program from what `fit` was given.
"""

import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from runs import Outcome, measure, pytorch_environment, tilewise
from speed import CORES, best_of_rounds, require_same_training

# The last has steps of a few milliseconds, where any cost of Python would show.
NETWORKS = ("UNet", "BasicUNet", "SegResNet", "DynUNet", "small")
MODES = ("eager", "channels_last", "compile")
# `fit` and the program differ by less than the noise of a few rounds.
CLOSE_ROUNDS = 8


def side(name: str, way: str, folder: Path) -> Outcome:
    script = Path(__file__).resolve().with_name("imported_sides.py")
    line = [os.environ["TILEWISE_PYTORCH"], "-B", str(script), name, way, str(CORES), ""]
    return measure(line, folder, pytorch_environment() if way in MODES else {})


def compare(name: str, folder: Path) -> None:
    side(name, "write", folder)
    runs: dict[str, Callable[[], Outcome]] = {
        way: partial(side, name, way, folder) for way in (*MODES, "fit")
    }
    best = best_of_rounds(runs)
    require_same_training(best["fit"], best["eager"])
    seconds = {way: outcome.step_seconds for way, outcome in best.items()}
    times = "  ".join(f"{way} {1e3 * value:.1f}" for way, value in seconds.items())
    program = partial(tilewise, "train", folder, 1, threads=CORES)
    ours = best_of_rounds({"fit": runs["fit"], "program": program}, CLOSE_ROUNDS)
    print(
        f"{name:10} PyTorch {best['eager'].report['version']}, ms: {times}  "
        f"{min(seconds[mode] for mode in MODES) / seconds['fit']:.2f}x, "
        f"fit over program {ours['fit'].step_seconds / ours['program'].step_seconds:.3f}",
        flush=True,
    )


def main() -> None:
    if unknown := set(sys.argv[1:]) - set(NETWORKS):
        sys.exit(f"there is no network '{min(unknown)}'. Use {', '.join(NETWORKS)}.")
    for name in sys.argv[1:] or NETWORKS:
        with tempfile.TemporaryDirectory() as folder:
            compare(name, Path(folder))


if __name__ == "__main__":
    main()
