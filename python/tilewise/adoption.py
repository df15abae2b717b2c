"""The two ways in for a PyTorch module. Only their calls import PyTorch."""

import importlib.util
import math
from collections.abc import Mapping
from typing import Any, Literal, Unpack

from tilewise.errors import UnsupportedError
from tilewise.imported import TorchModel
from tilewise.options import Options


def _require_module(module: Any, caller: str) -> None:
    if importlib.util.find_spec("torch") is None:
        raise ModuleNotFoundError(
            f"{caller} needs PyTorch 2.13 or later. Install it.", name="torch"
        )
    import torch

    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"{caller} takes a torch.nn.Module, and not a {type(module).__name__}.")


def compile[Module](
    module: Module,
    *,
    split: Mapping[str, int] | None = None,
    threads: int | None = None,
    memory_limit: int | str | None = None,
    precision: Literal["fp32", "tf32", "bf16", "fp16"] | None = None,
    exact_convolution: bool = False,
) -> Module:
    """Has a PyTorch module's calls run in Tilewise, under PyTorch's autograd. Returns the module.

    Its parameters, state dict and behaviour stay as they are. `threads` defaults to PyTorch's.
    What cannot be compiled runs in PyTorch, and a `Notice` says what and why.
    """
    _require_module(module, "compile")
    if split is not None and (not isinstance(split, Mapping) or math.prod(split.values()) != 1):
        raise UnsupportedError("a compiled module runs on one rank. Use from_torch for a split.")
    if memory_limit is not None:
        raise UnsupportedError("a compiled module has no memory_limit. Use from_torch for one.")
    if threads is not None and threads < 1:
        raise ValueError(f"threads is {threads}. Use 1 or more.")
    from tilewise.pytorch.compiling import Settings, compile_module

    compile_module(module, Settings(threads, precision, exact_convolution))
    return module


def from_torch(
    module: Any,
    example_input: Any,
    *,
    output: int | str | None = None,
    seed: int = 42,
    **options: Unpack[Options],
) -> TorchModel:
    """Imports a PyTorch module for training, with a copy of rank 0's weights.

    `example_input` is a mini-batch: a tensor or array, or a tuple or dictionary of them. It gives
    the usual shape of a sample and the default batch size. If the module returns several things,
    `output` picks one by its place or key; the default is the first tensor.
    """
    _require_module(module, "from_torch")
    from tilewise.pytorch.importing import import_module

    return import_module(module, example_input, output, seed, options)
