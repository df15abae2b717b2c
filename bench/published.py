"""Published networks under `tw.compile`, beside PyTorch and OpenVINO.

published.py [train|predict|autocast|cores|attention...] [NETWORK...]
"""

import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

import tilewise as tw
from published_networks import NETWORKS, example, to_channels_last
from runs import mebibytes

STEPS, MANY_THREADS = 6, 64
PYTORCH = ["eager", "channels_last", "compile"]
RIVALS = {"train": PYTORCH, "predict": [*PYTORCH, "openvino"], "autocast": PYTORCH[:2]}
# As PyTorch's tuning guide advises: pinned threads, and an allocator that keeps its memory.
TUNING = {"OMP_PROC_BIND": "true", "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 36)}


def prepared(module: Any, x: Any, way: str, trains: bool) -> Callable[[], Any]:
    """The forward pass."""
    if way == "openvino":
        import openvino

        model = openvino.convert_model(module, example_input=x, input=list(x.shape))
        hints = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
        request = openvino.compile_model(model, "CPU", hints)
        return lambda: torch.from_numpy(request(x.numpy(), share_outputs=True)[0])
    if way in ("channels_last", "compile"):
        x = to_channels_last(module, x)
    if way == "compile":
        module = torch.compile(module, options={"freezing": not trains})
    elif way == "tilewise":
        tw.compile(module)
    return lambda: module(x)


def measure(job: str, name: str, way: str) -> None:
    """Prints the median seconds of a step after the first two, and the first step's loss."""
    (module, x), trains = example(name), job != "predict"
    forward = prepared(module.train(trains), x, way, trains)
    optimizer = torch.optim.SGD(module.parameters(), 1e-3, 0.9, foreach=True)
    losses, marks = [], [time.perf_counter()]
    for _ in range(STEPS):
        with torch.set_grad_enabled(trains), torch.autocast("cpu", enabled=job == "autocast"):
            loss = forward().float().square().mean()
        if trains:
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        losses.append(loss.item())
        marks.append(time.perf_counter())
    seconds = statistics.median(b - a for a, b in itertools.pairwise(marks[2:]))
    print(json.dumps([seconds, losses[0]]))


def in_own_process(job: str, name: str, way: str) -> list[float] | None:
    line = [sys.executable, __file__, "--measure", job, name, way]
    environment = os.environ | (TUNING if way in PYTORCH else {})
    done = subprocess.run(line, env=environment, capture_output=True, text=True, check=False)
    if done.returncode and way == "tilewise":
        sys.exit(done.stderr)
    return None if done.returncode else list(json.loads(done.stdout.splitlines()[-1]))


def compare(job: str, names: list[str]) -> None:
    ways, ratios = [*RIVALS[job], "tilewise"], []
    print(f"| {job}, ms | {' | '.join(ways)} | speed-up |")
    for name in names:
        found = [in_own_process(job, name, way) for way in ways]
        *rivals, (seconds, loss) = filter(None, found)
        if abs(loss / rivals[0][1] - 1) > (5e-2 if job == "autocast" else 1e-3):
            sys.exit(f"{name} has the loss {loss}, but {rivals[0][1]} in PyTorch")
        ratios.append(min(rival[0] for rival in rivals) / seconds)
        cells = [f"{1e3 * one[0]:.0f}" if one else "fails" for one in found]
        print(f"| {name} | {' | '.join(cells)} | {ratios[-1]:.2f} |", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}")


def cores(name: str) -> None:
    """The threads that the kernels' tasks keep busy, weighted by the kernels' predicted times."""
    cells = []
    for trains in (True, False):
        module, x = example(name)
        with torch.set_grad_enabled(trains):
            tw.compile(module.train(trains), threads=MANY_THREADS)(x[:1])
        stages = module.forward._entries[0].program.stages
        kernels = [one for stage in stages for one in stage.function.busy_threads()]
        total = sum(seconds for seconds, _ in kernels)
        cells.append(f"{total / sum(seconds / busy for seconds, busy in kernels):.0f}")
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


class Attention(torch.nn.Module):  # type: ignore[misc]
    def forward(self, *tensors: Any) -> Any:
        return torch.nn.functional.scaled_dot_product_attention(*tensors, is_causal=True)


def attention() -> None:
    """A forward and a backward pass over 32,768 tokens, with 8 heads of 64."""

    before = mebibytes("VmRSS:")
    tensors = [torch.randn(1, 8, 32768, 64, requires_grad=True) for _ in range(3)]
    for way, module in (("tilewise", tw.compile(Attention())), ("eager", Attention())):
        start = time.perf_counter()
        torch.autograd.grad(module(*tensors).square().mean(), tensors)
        peak = f", {mebibytes('VmHWM:') - before} MiB with all tensors" if way == "tilewise" else ""
        print(f"{way}: {time.perf_counter() - start:.1f} s{peak}", flush=True)


def main(*words: str) -> None:
    if words[:1] == ("--measure",):
        return measure(*words[1:])
    known = ["attention", *RIVALS, "cores"]
    if unknown := set(words) - {*known, *NETWORKS}:
        sys.exit(f"there is no {unknown.pop()}. Use {', '.join([*known, *NETWORKS])}.")
    names = [word for word in words if word in NETWORKS] or list(NETWORKS)
    for job in [one for one in known if one in words] or known:
        if job == "attention":
            attention()
        elif job == "cores":
            print(f"| Busy threads of {MANY_THREADS}, for one sample | train | predict |")
            for name in names:
                cores(name)
        else:
            compare(job, names)
    return None


if __name__ == "__main__":
    main(*sys.argv[1:])
