"""The wheel beside the source build: wheel_speed.py WHEELS_PYTHON SOURCES_PYTHON [NETWORK...]

Each has the PyTorch that its users have: PyPI's, and conda-forge's.
"""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import networks
from runs import folder_of

ROUNDS = 5
LOOP = """
import time, torch, tilewise as tw
from torch import nn

def block(inputs, outputs, stride):
    return [nn.Conv3d(inputs, outputs, 3, stride, 1), nn.InstanceNorm3d(outputs), nn.LeakyReLU()]

layers = [*block(1, 32, 1), *block(32, 64, 2), *block(64, 64, 1), nn.ConvTranspose3d(64, 32, 2, 2)]
net = tw.compile(nn.Sequential(*layers, *block(32, 32, 1), nn.Conv3d(32, 4, 1)))
x, y = torch.randn(1, 1, 48, 48, 48), torch.randint(4, (1, 48, 48, 48))
optimizer, seconds = torch.optim.SGD(net.parameters(), 1e-3, 0.9), []
for step in range(20):
    start = time.perf_counter()
    optimizer.zero_grad()
    nn.functional.cross_entropy(net(x), y).backward()
    optimizer.step()
    seconds.append(time.perf_counter() - start)
print(seconds)
"""

# Runs a command, and returns what it prints.
type Build = Callable[..., str]


def run_with(variables: dict[str, str], *command: str | Path, folder: Path | None = None) -> str:
    line = list(map(str, command))
    return subprocess.check_output(line, env=variables, cwd=folder, text=True)


def program_steps(folder: Path, build: Build) -> list[float]:
    build("tilewise", "--prototext=experiment.prototext", "--report=report.json", folder=folder)
    return [step["seconds"] for step in json.loads((folder / "report.json").read_text())["steps"]]


def compare(name: str, builds: list[Build], steps: Callable[[Build], list[float]]) -> None:
    rounds = [[statistics.median(steps(build)[2:]) for build in builds] for _ in range(ROUNDS)]
    wheel, source = map(min, zip(*rounds, strict=True))
    times = f"wheel {1e3 * wheel:.2f} ms  source {1e3 * source:.2f} ms"
    print(f"{name:12} {times}  ratio {wheel / source:.3f}", flush=True)


def main(wheel: str, source: str, *names: str) -> None:
    of_wheel = {"PATH": str(Path(wheel).parent), "HOME": str(Path.home())}
    of_source = dict(os.environ, PATH=f"{Path(source).parent}:{os.environ['PATH']}")
    builds: list[Build] = [partial(run_with, of_wheel), partial(run_with, of_source)]
    for name in names or [*networks.SPEED, "compiled"]:
        if name == "compiled":
            compare(name, builds, lambda build: json.loads(build("python", "-c", LOOP)))
        else:
            with folder_of(name) as folder:
                compare(name, builds, partial(program_steps, folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
