"""Trains neural networks whose samples or layers are too big for one device.

A script runs alone or under `mpirun`. docs/python.md is the guide.
"""

import importlib.util
from typing import Any, Unpack

from tilewise import _engine, callbacks, initializers, layers, models, nn, ops, readers, transforms
from tilewise._engine import InputError
from tilewise.display import Notice
from tilewise.errors import UnsupportedError
from tilewise.graph import Layer, Weights
from tilewise.imported import TorchModel
from tilewise.job import end_the_job_with_this_rank, rank, ranks
from tilewise.model import Model
from tilewise.optimizers import SGD, Adagrad, Adam, AdamW, Frozen, RMSprop
from tilewise.options import Options
from tilewise.results import History, Plan

__version__ = _engine.version
__all__ = [
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "Frozen",
    "History",
    "InputError",
    "Layer",
    "Model",
    "Notice",
    "Plan",
    "RMSprop",
    "TorchModel",
    "UnsupportedError",
    "Weights",
    "callbacks",
    "from_torch",
    "initializers",
    "layers",
    "load",
    "models",
    "nn",
    "ops",
    "rank",
    "ranks",
    "readers",
    "transforms",
]

load = Model.load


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
    the shape of a sample and the default batch size. If the module returns several things, `output`
    picks one by its place or key; the default is the first tensor.
    """
    if importlib.util.find_spec("torch") is None:
        raise ModuleNotFoundError(
            "from_torch needs PyTorch 2.13 or later. Install it.", name="torch"
        )
    from tilewise.pytorch.importing import import_module

    return import_module(module, example_input, output, seed, options)


if _engine.has_launcher():
    end_the_job_with_this_rank()
