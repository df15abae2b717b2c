"""Trains neural networks whose samples or layers are too big for one device.

A script runs alone or under `mpirun`. docs/reference/python.md is the guide.
"""

from tilewise import _engine, callbacks, initializers, layers, models, nn, ops, readers, transforms
from tilewise._engine import InputError
from tilewise.adoption import compile, from_torch, plan
from tilewise.display import Notice
from tilewise.errors import UnsupportedError
from tilewise.graph import Layer, Weights
from tilewise.imported import TorchModel
from tilewise.job import end_the_job_with_this_rank, rank, ranks
from tilewise.lazy_array import LazyArray, open
from tilewise.model import Model
from tilewise.optimizers import SGD, Adagrad, Adam, AdamW, Frozen, RMSprop
from tilewise.prediction import predict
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
    "LazyArray",
    "Model",
    "Notice",
    "Plan",
    "RMSprop",
    "TorchModel",
    "UnsupportedError",
    "Weights",
    "callbacks",
    "compile",
    "from_torch",
    "initializers",
    "layers",
    "load",
    "models",
    "nn",
    "open",
    "ops",
    "plan",
    "predict",
    "rank",
    "ranks",
    "readers",
    "transforms",
]

load = Model.load

if _engine.has_launcher():
    end_the_job_with_this_rank()
