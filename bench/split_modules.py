"""Benchmarks of split modules: split_modules.py [efficiency|memory|planning...]."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import torch

import tilewise as tw
from compiled import NETWORKS, seconds_of

ROUNDS, STEPS = 3, 4
# Each with the side of its volume.
VOLUMES = {"DynUNet": 96, "SegResNet": 96, "UNet": 128, "SwinUNETR": 64}
MIB = 1 << 20


def step_of(name: str, ranks: int) -> Callable[[], None]:
    """A forward and a backward pass, with no loss. It has run once."""
    torch.manual_seed(0)
    module = tw.compile(NETWORKS[name][0](), split={"depth": ranks}, threads=1)
    x = torch.randn(1, 1, *[VOLUMES[name]] * 3)
    gradient = torch.randn_like(module(x))

    def step() -> None:
        module.zero_grad()
        module(x).backward(gradient)

    step()
    return step


def times_of(step: Callable[[], Any]) -> list[float]:
    return [seconds_of(step) for _ in range(STEPS)]


def times_of_job(name: str) -> list[float]:
    line = ["mpirun", "-n", "2", sys.executable, __file__, f"--rank-of={name}"]
    return list(json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout))


def efficiency(name: str) -> None:
    """`pair` is two unsplit steps at once, which share the host and nothing else."""
    one, other, two = (step_of(name, ranks) for ranks in (1, 1, 2))
    times: dict[str, list[float]] = {way: [] for way in ("one", "pair", "threads", "processes")}
    with ThreadPoolExecutor(2) as pool:
        for _ in range(ROUNDS):
            times["one"] += times_of(one)
            times["pair"] += times_of(lambda: list(pool.map(lambda step: step(), (one, other))))
            times["threads"] += [2 * seconds for seconds in times_of(two)]
            times["processes"] += [2 * seconds for seconds in times_of_job(name)]
    alone = times.pop("one")
    figures = (
        f"{way} {min(alone) / min(own):.2f} ({median(alone) / median(own):.2f})"
        for way, own in times.items()
    )
    print(f"{name:10} 1 rank {1e3 * min(alone):.0f} ms  best (median):", *figures, flush=True)


def resident(key: str) -> int:
    found = re.search(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(found[1]) << 10 if found else 0


def memory(name: str, ranks: int) -> None:
    """The growth of the process's peak resident size over two steps, beside the plan."""
    module, x = NETWORKS[name][0](), torch.randn(1, 1, 192, 192, 192)
    plan = tw.plan(module, x, split={"depth": ranks})
    tw.compile(module, split={"depth": ranks})
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    for _ in range(2):
        module.zero_grad()
        y = module(x)
        y.backward(y.detach())
        held = y.nbytes + plan.report["parameter_bytes"]
        del y
    measured = (resident("VmHWM") - before - held) / ranks
    planned = plan.bytes_per_rank - plan.report["parameter_bytes"]
    print(
        f"{name} on {ranks} rank(s): {planned / MIB:.0f} MiB planned, {measured / MIB:.0f} measured"
    )


def planning() -> None:
    from transformers import LlamaConfig, LlamaForCausalLM

    with torch.device("meta"):
        llama, tokens = LlamaForCausalLM(LlamaConfig(use_cache=False)), torch.zeros(1, 2048).long()
    start = time.perf_counter()
    print(tw.plan(llama, tokens, ranks=8, split="auto"))
    print(f"A Llama of 7 billion parameters is planned in {time.perf_counter() - start:.0f} s")


def main(*jobs: str) -> None:
    for job in jobs or ("efficiency", "memory", "planning"):
        kind, _, value = job.partition("=")
        if job == "efficiency" or job in VOLUMES:
            for name in VOLUMES if job == "efficiency" else [job]:
                efficiency(name)
        elif job == "memory":
            for ranks in (1, 8):
                subprocess.run([sys.executable, __file__, f"--memory-on={ranks}"], check=True)
        elif job == "planning":
            planning()
        elif kind == "--memory-on":
            memory("SegResNet", int(value))
        elif kind == "--rank-of":
            found = times_of(step_of(value, 2))
            print(json.dumps(found) if tw.rank() == 0 else "")
        else:
            sys.exit(f"there is no benchmark '{job}'. Use efficiency, memory or planning.")


if __name__ == "__main__":
    main(*sys.argv[1:])
