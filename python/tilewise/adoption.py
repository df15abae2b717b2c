"""The ways in for a PyTorch module. Only their calls import PyTorch."""

import importlib.util
from collections.abc import Sequence
from typing import Any, Unpack

from tilewise.imported import TorchModel
from tilewise.module_settings import ModuleOptions, count_of, settings_of
from tilewise.options import Options
from tilewise.results import Plan


def require_module(module: Any, caller: str) -> None:
    if importlib.util.find_spec("torch") is None:
        raise ModuleNotFoundError(
            f"{caller} needs PyTorch 2.13 or later. Install it.", name="torch"
        )
    import torch

    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"{caller} takes a torch.nn.Module, and not a {type(module).__name__}.")


def compile[Module](module: Module, **options: Unpack[ModuleOptions]) -> Module:
    """Has a PyTorch module's calls run in Tilewise, under PyTorch's autograd. Returns the module.

    Its parameters, state dict and behaviour stay as they are. What cannot be compiled runs in
    PyTorch, and a `Notice` says what and why. The options are `split`, `threads`, `memory_limit`,
    `precision` and `exact_convolution`. With no launcher, a split's ranks are threads.
    """
    require_module(module, "compile")
    settings = settings_of(options, "compile")
    from tilewise.pytorch.compiling import compile_module

    compile_module(module, settings)
    return module


def plan(
    module: Any,
    *example_inputs: Any,
    ranks: int | None = None,
    device: Any = None,
    compile_for: Sequence[str] | str = (),
    **options: Unpack[ModuleOptions],
) -> Plan:
    """Predicts the memory, time and traffic of a forward and backward pass, without running it.

    It reads only shapes and types, so the module and the inputs may be on the meta device. The
    options are those of `compile`. With `ranks` and no `split`, it chooses one. `device="cuda"`
    plans for GPUs that need not exist, and `compile_for=["sm_90"]` caches their kernels.
    """
    require_module(module, "plan")
    settings = settings_of(options, "plan")
    from tilewise.pytorch.planning import plan_module

    count = None if ranks is None else count_of("ranks", ranks)
    return plan_module(module, example_inputs, count, settings, device, compile_for)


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
    require_module(module, "from_torch")
    from tilewise.pytorch.importing import import_module

    return import_module(module, example_input, output, seed, options)
