"""Benchmarks of `tw.compile`: compiled.py [overhead|loop|first-call...]. It needs PyTorch."""

import copy
import functools
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import timm
import torch
from monai.networks import nets

import tilewise as tw

ROUNDS, STEPS, CLASSES = 6, 4, 4
LEVELS = {"kernel_size": [3] * 5, "strides": [1, 2, 2, 2, 2], "upsample_kernel_size": [2] * 4}
# Each with the shape of its mini-batch. DynUNet is MONAI's form of nnU-Net's network.
NETWORKS: dict[str, tuple[Callable[[], Any], tuple[int, ...]]] = {
    "DynUNet": (lambda: nets.DynUNet(3, 1, CLASSES, **LEVELS), (1, 1, 64, 64, 64)),
    "UNet": (
        lambda: nets.UNet(3, 1, CLASSES, (16, 32, 64, 128), (2, 2, 2), num_res_units=2),
        (1, 1, 96, 96, 96),
    ),
    "SegResNet": (lambda: nets.SegResNet(out_channels=CLASSES), (1, 1, 64, 64, 64)),
    "ResNet-18": (lambda: timm.create_model("resnet18", num_classes=CLASSES), (8, 3, 224, 224)),
    "SwinUNETR": (lambda: nets.SwinUNETR(1, CLASSES, feature_size=24), (1, 1, 64, 64, 64)),
}


def seconds_of(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


class Stopwatch:
    """Stands in for an engine function, and notes how long its forward pass takes."""

    def __init__(self, function: Any) -> None:
        self.function, self.seconds, self.skips = function, 0.0, False

    def forward(self, *addresses: Any) -> Any:
        start = time.perf_counter()
        frame = None if self.skips else self.function.forward(*addresses)
        self.seconds = time.perf_counter() - start
        return frame


def microseconds_outside(watch: Stopwatch, call: Callable[[], Any]) -> float:
    rests = []
    for _ in range(200):
        start = time.perf_counter()
        result = call()
        rests.append(time.perf_counter() - start - watch.seconds)
        del result
    return 1e6 * statistics.median(rests)


def overhead() -> None:
    """The median time of a cached call outside the engine, whose pass empties the caches."""
    for side in (32, 224):
        for is_training in (True, False):
            module, x = tw.compile(NETWORKS["ResNet-18"][0]()), torch.randn(2, 3, side, side)
            with torch.set_grad_enabled(is_training):
                module.train(is_training)(x)
                (stage,) = module.forward._entries[0].program.stages
                stage.function = watch = Stopwatch(stage.function)
                cold = microseconds_outside(watch, functools.partial(module, x))
                watch.skips = True
                warm = microseconds_outside(watch, functools.partial(module, x))
            mode = "training" if is_training else "inference"
            print(f"ResNet-18, {side}x{side}, {mode}: {cold:.0f} us, or {warm:.0f} with no pass")


def own_loop(module: Any, x: Any, y: Any) -> Callable[[], float]:
    optimizer = torch.optim.SGD(module.parameters(), 1e-3, 0.9, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(module(x), y).backward()
        optimizer.step()

    return lambda: min(seconds_of(step) for _ in range(STEPS))


def compare_loops(name: str) -> None:
    build, shape = NETWORKS[name]
    module, x = build(), torch.randn(shape)
    y = torch.randint(CLASSES, (shape[0], *(shape[2:] if len(shape) == 5 else ())))
    model = tw.from_torch(module, x, threads=torch.get_num_threads())
    settings: dict[str, Any] = {"loss": "cross_entropy", "optimizer": tw.SGD(1e-3, 0.9)}
    ways: dict[str, Callable[[], float]] = {
        "eager": own_loop(copy.deepcopy(module), x, y),
        "own loop": own_loop(tw.compile(module), x, y),
        "fit": lambda: min(model.fit(x, y, steps=STEPS, progress=False, **settings).seconds),
    }
    rounds = [{way: run() for way, run in ways.items()} for _ in range(ROUNDS)]
    best = {way: min(one[way] for one in rounds) for way in ways}
    times = "  ".join(f"{way} {1e3 * seconds:.0f}" for way, seconds in best.items())
    print(
        f"{name:10} ms: {times}  own loop over fit {best['own loop'] / best['fit']:.2f}", flush=True
    )


def first_call(name: str) -> None:
    build, shape = NETWORKS[name]
    module, x = build(), torch.randn(shape)
    first = seconds_of(lambda: tw.compile(module)(x))
    print(f"{name:10} first call {first:.1f} s, second {seconds_of(lambda: module(x)):.1f} s")


def main(*jobs: str) -> None:
    for job in jobs or ("overhead", "loop", "first-call"):
        if job == "overhead":
            overhead()
        elif job == "loop":
            for name in list(NETWORKS)[:-1]:
                compare_loops(name)
        elif job == "first-call":
            # Each in a new process, which has yet to import what tracing needs.
            for name in ("DynUNet", "SwinUNETR"):
                subprocess.run([sys.executable, __file__, name], check=True)
        elif job in NETWORKS:
            first_call(job)
        else:
            sys.exit(f"there is no benchmark '{job}'. Use overhead, loop or first-call.")


if __name__ == "__main__":
    main(*sys.argv[1:])
