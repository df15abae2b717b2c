"""Compiles the GPU kernels of experiments with NVRTC, which needs no GPU, and fails if any spills.

It takes every experiment.prototext below the folders. One with a case.json beside it is planned on
the fewest and the most ranks and with the flags listed there.
"""

import argparse
import itertools
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def compile_for(experiment: Path, flags: list[str]) -> int:
    """Returns how many kernels there are, over all architectures."""
    command = [
        "tilewise",
        "plan",
        f"--prototext={experiment.name}",
        "--device=gpu",
        "--threads=1",
        *flags,
    ]
    done = subprocess.run(command, cwd=experiment.parent, capture_output=True, text=True)
    counts = re.findall(r"Kernels for sm_\d+: (\d+) compiled, (\d+) in", done.stdout)
    if done.returncode != 0 or not counts:
        sys.exit(f"failed in {experiment.parent}: {' '.join(command)}\n{done.stderr}")
    if re.search(r"[1-9]\d* of the new ones spill", done.stdout):
        sys.exit(f"registers spill in {experiment.parent}: {' '.join(command)}")
    return sum(int(number) for pair in counts for number in pair)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--match", default="", help="only folders whose names match")
    parser.add_argument("--compile-for", default="sm_80,sm_90")
    parser.add_argument("--precisions", nargs="+", default=["fp32"])
    options = parser.parse_args()
    plans = []
    for experiment in sorted(p for f in options.folders for p in f.rglob("experiment.prototext")):
        if not re.search(options.match, experiment.parent.name):
            continue
        listing = experiment.with_name("case.json")
        case = json.loads(listing.read_text()) if listing.exists() else {"ranks": [1], "args": []}
        for ranks, precision in itertools.product(
            {min(case["ranks"]), max(case["ranks"])}, options.precisions
        ):
            flags = [f"--ranks={ranks}", f"--precision={precision}", *case["args"]]
            plans.append((experiment, [f"--compile-for={options.compile_for}", *flags]))
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 16)) as pool:
        counts = list(pool.map(lambda plan: compile_for(*plan), plans))
    print(f"{sum(counts)} kernels of {len(counts)} plans compile for {options.compile_for}")
    sys.exit(sum(counts) == 0)


if __name__ == "__main__":
    main()
