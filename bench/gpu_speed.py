"""Times the published networks on a GPU, under `tw.compile` and in PyTorch's modes, in one process.

Tilewise's first gradients must be those of PyTorch in strict float. Each result is a line of JSON.
"""

import argparse
import copy
import gc
import itertools
import json
import re
import statistics
import time
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

import tilewise as tw
from published_networks import NETWORKS, example, to_channels_last

STEPS, WARM_UPS = 12, 4
# Mini-batches that keep a data-centre GPU busy, and fit in 40 GiB.
SHAPES = {
    "nnU-Net": (2, 1, 128, 128, 128),
    "ResEnc": (2, 1, 128, 128, 128),
    "SegResNet": (2, 4, 128, 128, 128),
    "MedNeXt": (1, 1, 96, 96, 96),
    "SwinUNETR": (1, 1, 96, 96, 96),
    "FNO": (4, 3, 64, 64, 64),
    "ResNet-50": (64, 3, 224, 224),
    "ConvNeXt": (64, 3, 224, 224),
    "Llama": (16, 2048),
}
# Every network gets PyTorch's quick modes before any gets its compiler.
ROUNDS = [["eager", "tilewise", "channels_last"], ["compile"]]
# A gradient may be this far off, or 3 times as far as PyTorch's is in the same precision.
ROUNDING = {"bf16": 0.05, "tf32": 0.01}
# Zeros are off by 1.
GREATEST_ERROR = 0.7

type Gradients = Mapping[str, Any]


def gradient_errors(found: Gradients, expected: Gradients) -> dict[str, float]:
    """Relative to each weight's own norm. A bias before a norm has only noise, and is left out."""
    sizes = {name: float(x.norm()) / x.numel() ** 0.5 for name, x in expected.items()}
    noise = 1e-3 * statistics.median(sizes.values())
    return {
        name: float((found.get(name, 0) - x).norm() / x.norm())
        for name, x in expected.items()
        if sizes[name] > noise
    }


def wrong_gradients(
    ours: Gradients, eager: Gradients, exact: Gradients, rounding: float
) -> list[str]:
    theirs, wrong = gradient_errors(eager, exact), []
    for name, error in gradient_errors(ours, exact).items():
        # Where PyTorch's own gradient is lost in rounding, there is nothing to compare with.
        allowed = min(max(3 * theirs[name], rounding), GREATEST_ERROR)
        if theirs[name] < GREATEST_ERROR / 2 and not error <= allowed:
            wrong.append(f"the gradient of {name} is off by {error:.2g}")
    return wrong


def train(module: Any, x: Any, way: str, precision: str, steps: int) -> tuple[Gradients, float]:
    """The first gradients, and the median seconds of a step."""
    module = copy.deepcopy(module).to(x.device)
    torch.backends.cudnn.conv.fp32_precision = "ieee" if precision == "fp32" else "tf32"
    torch.backends.cuda.matmul.fp32_precision = "tf32" if precision == "tf32" else "ieee"
    torch.backends.cudnn.benchmark = steps > 1
    if way in ("channels_last", "compile"):
        x = to_channels_last(module, x)
    forward = tw.compile(module) if way == "tilewise" else module
    if way == "compile":
        torch.compiler.reset()
        forward = torch.compile(module, mode="reduce-overhead")
    optimizer = torch.optim.SGD(module.parameters(), 1e-3, 0.9, foreach=True)
    marks, first = [time.perf_counter()], {}
    for step in range(steps):
        with torch.autocast(x.device.type, torch.bfloat16, enabled=precision == "bf16"):
            loss = (forward(x).float() - 1).square().mean()
        loss.backward()
        if step == 0:
            named = module.named_parameters()
            first = {name: p.grad.to("cpu", copy=True) for name, p in named if p.grad is not None}
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        marks.append(time.perf_counter())
    seconds = [b - a for a, b in itertools.pairwise(marks)]
    return first, statistics.median(seconds[WARM_UPS:] or seconds)


@dataclass
class Race:
    """One network in one precision."""

    module: Any
    x: Any
    precision: str
    seconds: dict[str, float] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    # Why a mode of PyTorch has no time.
    absent: dict[str, str] = field(default_factory=dict)
    eager: Gradients = field(default_factory=dict)

    def enter(self, way: str) -> None:
        try:
            gradients, self.seconds[way] = train(self.module, self.x, way, self.precision, STEPS)
            if way == "eager":
                self.eager = gradients
            elif way == "tilewise":
                exact = train(self.module, self.x, "eager", "fp32", 1)[0]
                self.faults += wrong_gradients(
                    gradients, self.eager, exact, ROUNDING[self.precision]
                )
        except Exception as error:
            traceback.print_exc()
            self.absent[way] = type(error).__name__
            if way == "tilewise" and "eager" in self.seconds:
                self.faults.append(str(error))
        gc.collect()
        torch.cuda.empty_cache()

    @property
    def speed_up(self) -> float | None:
        theirs = [seconds for way, seconds in self.seconds.items() if way != "tilewise"]
        is_valid = {"eager", "tilewise"} <= self.seconds.keys() and not self.faults
        return min(theirs) / self.seconds["tilewise"] if is_valid else None

    def outcome(self) -> tuple[str, str]:
        if self.faults:
            return "FAILED", f"{self.faults[0]}, among {len(self.faults)} fault(s)"
        if "eager" in self.absent:
            return "skipped", f"PyTorch fails with {self.absent['eager']}"
        times = ", ".join(f"{way} {1e3 * seconds:.1f}" for way, seconds in self.seconds.items())
        is_whole = all(way in self.seconds | self.absent for ways in ROUNDS for way in ways)
        ratio = f"{self.speed_up:.2f}x; " if self.speed_up else ""
        return "ok" if is_whole else "unfinished", f"{ratio}ms: {times}"


def report(name: str, status: str, detail: str) -> None:
    print("result:", json.dumps({"name": name, "status": status, "detail": detail}), flush=True)


def races_for(pattern: str) -> dict[str, Race]:
    races = {}
    for precision, name in itertools.product(ROUNDING, NETWORKS):
        if not re.search(pattern, title := f"{name} {precision}"):
            continue
        try:
            module = example(name)[0]
        except ImportError as error:
            report(title, "skipped", str(error))
            continue
        shape = SHAPES[name]
        x = torch.randint(2048, shape) if len(shape) == 2 else torch.randn(shape)
        races[title] = Race(module, x.cuda(), precision)
        report(title, "unfinished", "no time left")
    return races


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", default="", help='only races that match, such as "nnU-Net bf16"')
    parser.add_argument("--seconds", type=float, default=3600, help="after which no race starts")
    options = parser.parse_args()
    deadline, races = time.monotonic() + options.seconds, races_for(options.match)
    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}")
    for ways, (name, race) in itertools.product(ROUNDS, races.items()):
        for way in ways:
            if time.monotonic() < deadline:
                race.enter(way)
                report(name, *race.outcome())
        if ratios := [one.speed_up for one in races.values() if one.speed_up]:
            mean = statistics.geometric_mean(ratios)
            report("geometric mean", "ok", f"{mean:.2f}x, over {len(ratios)} of {len(races)} races")


if __name__ == "__main__":
    main()
