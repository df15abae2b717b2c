"""Helpers for the tests of traced modules."""

import copy
import inspect
import itertools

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


def unet():
    torch.manual_seed(0)

    def block(a, b, stride=1):
        return nn.Sequential(nn.Conv3d(a, b, 3, stride, 1), nn.BatchNorm3d(b), nn.Softplus())

    def forward(self, x):
        skip = self.first(x)
        return self.last(torch.cat([self.up(self.down(skip)), skip], 1))

    parts = {"first": block(4, 6), "down": block(6, 8, 2), "up": nn.ConvTranspose3d(8, 6, 2, 2)}
    return Does(forward, last=nn.Conv3d(12, 3, 1), **parts)


def _channels_last(self, x):
    return x + self.mlp(self.conv(x).permute(0, 2, 3, 4, 1)).permute(0, 4, 1, 2, 3)


def _shifted_windows(self, x):
    x = x.movedim(1, -1).roll((-2, -2, -2), (1, 2, 3))
    b, n, c = x.shape[0], x.shape[1] // 4, x.shape[-1]
    windows = x.reshape(b, n, 4, n, 4, n, 4, c).permute(0, 1, 3, 5, 2, 4, 6, 7).reshape(-1, 64, c)
    windows = self.attention(windows, windows, windows, need_weights=False)[0]
    windows = windows.view(b, n, n, n, 4, 4, 4, c).permute(0, 1, 4, 2, 5, 3, 6, 7)
    return windows.reshape(x.shape).roll((2, 2, 2), (1, 2, 3))


def _patch_merging(self, x):
    x, corners = x.movedim(1, -1), itertools.product((0, 1), repeat=3)
    return self.linear(torch.cat([x[:, i::2, j::2, k::2] for i, j, k in corners], -1)).tanh()


def _spectral(self, x):
    spectrum = torch.fft.rfftn(x, dim=(2, 3, 4))
    kept = torch.zeros_like(spectrum)
    weights = torch.view_as_complex(self.weights)
    kept[..., :3, :3, :3] = torch.einsum("bixyz,ioxyz->boxyz", spectrum[..., :3, :3, :3], weights)
    return torch.fft.irfftn(kept, x.shape[2:]).tanh()


def _tokens(self, x):
    tokens = self.linear(x.flatten(2).transpose(1, 2)).softmax(1)
    return (tokens.transpose(1, 2).reshape(x.shape) * 99).cumsum(-1).flip(2)


def _from_a_vector(self, x):
    code = self.linear(x.tanh().mean((2, 3, 4)))[..., None, None, None]
    ramp = torch.linspace(0, 1, x.shape[-1], dtype=x.dtype)
    return self.conv((code * ramp).expand(x.shape).sin()).tanh()


# Networks for volumes of 4 channels, each with another obstacle for a cut.
CUTS = {
    "unet": unet,
    "channels last": lambda: Does(
        _channels_last,
        conv=nn.Conv3d(4, 4, 5, padding=2, groups=4),
        mlp=nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 16), nn.GELU(), nn.Linear(16, 4)),
    ),
    "shifted windows": lambda: Does(
        _shifted_windows, attention=nn.MultiheadAttention(4, 2, batch_first=True)
    ),
    "patch merging": lambda: Does(_patch_merging, linear=nn.Linear(32, 64)),
    "spectral": lambda: Does(_spectral, weights=nn.Parameter(torch.randn(4, 4, 3, 3, 3, 2))),
    "tokens": lambda: Does(_tokens, linear=nn.Linear(4, 4)),
    "from a vector": lambda: Does(_from_a_vector, linear=nn.Linear(4, 4), conv=nn.Conv3d(4, 4, 3)),
}
