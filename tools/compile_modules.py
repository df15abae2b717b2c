"""Compiles the GPU kernels of PyTorch modules with NVRTC, and fails if any spills registers.

Each file has a dictionary `NETS`, from names to functions that return a module and its arguments.
Only new kernels are examined, so they go into an empty cache.
"""

import argparse
import os
import re
import runpy
import sys
import tempfile
from pathlib import Path

import tilewise as tw


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--match", default="", help="only networks whose names match")
    parser.add_argument("--compile-for", default="sm_80,sm_90")
    parser.add_argument("--precision")
    options = parser.parse_args()
    builders = {k: v for f in options.files for k, v in runpy.run_path(str(f))["NETS"].items()}
    spills = []
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TILEWISE_CACHE"] = cache
        for name in filter(re.compile(options.match).search, builders):
            module, arguments = builders[name]()
            table = tw.plan(
                module,
                *arguments,
                device="cuda",
                precision=options.precision,
                compile_for=options.compile_for,
            ).table
            counts = re.findall(r"(\d+) compiled, .* (\d+) of the new ones spill", table)
            compiled, spilling = (sum(map(int, column)) for column in zip(*counts, strict=True))
            print(f"{name}: {compiled} new kernels, of which {spilling} spill", flush=True)
            spills.append(spilling)
    sys.exit(not spills or any(spills))


if __name__ == "__main__":
    main()
