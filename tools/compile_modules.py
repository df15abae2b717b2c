"""Compiles the GPU kernels of PyTorch modules with NVRTC, and fails if any spills registers.

Each file has a dictionary `NETS`, from names to functions that return a module and its arguments.
Only new kernels are examined, so they go into an empty cache.
"""

import argparse
import contextlib
import os
import re
import runpy
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

import tilewise as tw

type Call = tuple[torch.nn.Module, tuple[Any, ...], dict[str, Any]]


class WithKeywords(torch.nn.Module):  # type: ignore[misc]
    """`tw.plan` passes only positional arguments."""

    def __init__(self, inner: torch.nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.inner(*args, **kwargs)


def calls_inside(call: Call) -> list[Call]:
    """The calls that a module's own code makes to its submodules."""
    module, args, kwargs = call
    calls: list[Call] = []
    running: list[Call] = []

    def enter(*inner: Any) -> None:
        if not running:
            calls.append(inner)
        running.append(inner)

    def leave(*_: Any) -> None:
        running.pop()

    with contextlib.ExitStack() as hooks:
        for part in list(module.modules())[1:]:
            hooks.enter_context(part.register_forward_pre_hook(enter, with_kwargs=True))
            hooks.enter_context(part.register_forward_hook(leave))
        module(*args, **kwargs)
    return calls


def tables(call: Call, **options: Any) -> Iterator[str]:
    """The module's plan. If it has none, those of the parts that `tw.compile` would compile."""
    try:
        yield tw.plan(WithKeywords(call[0]), *call[1:], **options).table
    except tw.UnsupportedError:
        if not (inner := calls_inside(call)):
            raise
        for one in inner:
            yield from tables(one, **options)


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
            settings = {"precision": options.precision, "compile_for": options.compile_for}
            table = "\n".join(tables((module, arguments, {}), device="cuda", **settings))
            counts = re.findall(r"(\d+) compiled, .* (\d+) of the new ones spill", table)
            compiled, spilling = (sum(map(int, column)) for column in zip(*counts, strict=True))
            print(f"{name}: {compiled} new kernels, of which {spilling} spill", flush=True)
            spills.append(spilling)
    sys.exit(not spills or any(spills))


if __name__ == "__main__":
    main()
