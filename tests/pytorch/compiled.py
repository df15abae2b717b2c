"""Helpers for the tests of traced modules."""

import copy
import inspect

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import tilewise as tw


class Does(nn.Module):
    """Its `forward` is `function`, which takes the module first."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs, **named):
        return self.function(self, *inputs, **named)


def twins(module):
    return copy.deepcopy(module), tw.compile(copy.deepcopy(module))


def assert_same(use, module, tolerance=1e-4):
    """`use` gives or yields the same with and without `tw.compile`. Returns the compiled module."""
    results = []
    for one in twins(module):
        torch.manual_seed(0)
        found = use(one)
        results.append(list(found) if inspect.isgenerator(found) else found)
    torch.testing.assert_close(results[1], results[0], rtol=tolerance, atol=tolerance)
    return one


def gradients(module):
    return {name: copy.deepcopy(one.grad) for name, one in module.named_parameters()}


def compilations(module):
    return module.forward.compilations


def heavy_operations(call):
    """The convolutions and norms that PyTorch runs."""
    names = set()

    class Listener(TorchDispatchMode):
        def __torch_dispatch__(self, op, _types, args=(), kwargs=None):
            names.add(op._opname)
            return op(*args, **(kwargs or {}))

    with Listener():
        call()
    return {name for name in names if "conv" in name or "norm" in name}
