"""Each rule gives PyTorch's values and gradients. They run in double, so the bounds are tight."""

import contextlib
import copy

import pytest
import torch
from parity import distance
from torch import nn
from torch.nn import functional as F

import tilewise as tw

IMAGE, VOLUME, SEQUENCE, VECTOR = (4, 6, 8), (2, 4, 5, 6), (5, 8), (8,)
MASK = torch.arange(25).reshape(5, 5) % 3 > 0


class Around(nn.Module):
    """Learned factors come first, so that the operation's input has a gradient that shows."""

    def __init__(self, shape, operation, *parts):
        super().__init__()
        self.factors = nn.Parameter(1 + 0.1 * torch.randn(shape))
        self.operation, self.parts = operation, nn.ModuleList(parts)

    def forward(self, x):
        return self.operation(x * self.factors, *self.parts)


def heads(x):
    return x.view(x.shape[0], 5, 2, 4).transpose(1, 2)


def attend(x, **settings):
    return F.scaled_dot_product_attention(heads(x), heads(x.sin()), heads(x.cos()), **settings)


def write_in_place(x):
    y = x.clone()
    y[:, 1:3] *= 2
    y[:, 0] = y[:, 3]
    return y.relu_()


def without_gradient(x):
    with torch.no_grad():
        factor = x.square()
    return x * factor


def last_of_each(x):
    return x[torch.arange(x.shape[0]), x[..., 0].argmax(-1)]


PLAIN = "abs asinh atan cos cosh erf exp expm1 neg relu selu sigmoid sin sinh square tanh"
CASES = {
    **{name: (IMAGE, getattr(torch, name)) for name in PLAIN.split()},
    "steps": (IMAGE, lambda x: x * (x.ceil() + x.floor() + x.sign() + x.trunc() + x.long())),
    "bounded": (
        IMAGE,
        lambda x: sum(
            f(x.tanh() / 2)
            for f in (torch.acos, torch.asin, torch.atanh, torch.erfinv, torch.tan, torch.log1p)
        ),
    ),
    "positive": (
        IMAGE,
        lambda x: sum(
            f(x.abs() + 2)
            for f in (
                torch.log,
                torch.log2,
                torch.log10,
                torch.sqrt,
                torch.rsqrt,
                torch.reciprocal,
                torch.acosh,
            )
        ),
    ),
    "activations": (
        IMAGE,
        lambda x: sum(
            f(x)
            for f in (
                F.silu,
                F.mish,
                F.hardswish,
                F.hardsigmoid,
                F.relu6,
                F.softsign,
                F.logsigmoid,
                F.celu,
                F.tanhshrink,
            )
        ),
    ),
    "settings of activations": (
        IMAGE,
        lambda x: (
            F.leaky_relu(x, 0.2)
            + F.leaky_relu(x, 0)
            + F.elu(x, 0.5)
            + F.celu(x, 2)
            + F.softplus(x, 2, 1)
        ),
    ),
    "gelu": (IMAGE, lambda x: F.gelu(x) * F.gelu(x, approximate="tanh")),
    "prelu": (IMAGE, lambda x, one, each: one(x) * each(x), nn.PReLU(), nn.PReLU(4)),
    "arithmetic": (
        IMAGE,
        lambda x: torch.add(2 - x, x.sin(), alpha=3) / (x * x + 1) - 1 / (2 + x.cos()) + x / 3,
    ),
    "powers": (IMAGE, lambda x: (x**2 + x**3 + x.abs() ** 1.5 + 2**x + (x.abs() + 1) ** x).sin()),
    "remainders": (
        IMAGE,
        lambda x: x % 0.7 + x.fmod(0.7) + x * torch.div(x, 0.3, rounding_mode="floor"),
    ),
    "extremes": (
        IMAGE,
        lambda x: (
            torch.maximum(x, x.sin()) * torch.minimum(x, x.cos())
            + x.clamp(-0.5, 0.7)
            + x.clamp(min=0.1)
        ),
    ),
    "clamp at its bound": (IMAGE, lambda x: (x - x.detach()).clamp(0, 1)),
    "clamp at a tensor": (IMAGE, lambda x: x.clamp(min=2 * x - x.detach())),
    "conditions": (
        IMAGE,
        lambda x: torch.where((x > 0) & ~(x >= 1) | (x < -1), x, 2.0).masked_fill(
            x.isnan() ^ (x <= -2), 3
        ),
    ),
    "broadcast": (IMAGE, lambda x: x[:, :1] * x[:, :, :1] + x[..., :1] * torch.arange(8.0)),
    "detach": (IMAGE, lambda x: x * x.detach()),
    "no_grad": (IMAGE, without_gradient),
    "in place": (IMAGE, write_in_place),
    "views": (
        IMAGE,
        lambda x: x.flatten(2).unsqueeze(1).transpose(2, 3).reshape(x.shape[0], 8, -1).squeeze(1),
    ),
    "batch inside": (
        SEQUENCE,
        lambda x: x.transpose(0, 1).reshape(-1, 8).exp().view(5, -1, 8).transpose(0, 1),
    ),
    "slices": (IMAGE, lambda x: x[:, 1:, ::2, -3:] * x[:, 0, :3, :3, None].permute(0, 3, 1, 2)),
    "pieces": (
        IMAGE,
        lambda x: torch.cat(
            [*x.split([1, 3], 1), x, torch.stack(x.unbind(1)[::-1], 1), *x.chunk(2, 1)], 1
        ),
    ),
    "glu": (IMAGE, F.glu),
    "repeats": (SEQUENCE, lambda x: x.repeat(1, 2, 3) + x[:, :1, :1].expand(-1, 10, 24)),
    "flip and roll": (IMAGE, lambda x: x.flip(1, 3) * x.roll(2, 2)),
    "indices": (
        IMAGE,
        lambda x: (
            x[:, [2, -1]]
            + x.index_select(1, torch.tensor([0, 0]))
            + x[:, [0, 1], [1, 5]].unsqueeze(2)
        ),
    ),
    "each sample's own index": (SEQUENCE, last_of_each),
    "pixel shuffle": (IMAGE, lambda x: F.pixel_shuffle(x, 2)),
    "reductions": (
        IMAGE,
        lambda x: (
            x.sum((2, 3))
            + x.mean(-1).amax(-1) * x.amin((2, 3))
            + x[..., 0].prod(2)
            + x.logsumexp((2, 3))
        ),
    ),
    "whole sample": (IMAGE, lambda x: x.mean((1, 2, 3))),
    "max and its place": (
        IMAGE,
        lambda x: (
            x.max(1).values * x.min(1).indices + x.argmax(1) + (x > 1).any(1) + (x > -1).all(1)
        ),
    ),
    "spread": (
        IMAGE,
        lambda x: (
            x.var(1) + x.std(1, correction=0) + x.norm(dim=1) + x.norm(1, 1) + F.normalize(x)[:, 0]
        ),
    ),
    "cumsum": (IMAGE, lambda x: x.cumsum(2)),
    "softmax": (IMAGE, lambda x: x.softmax(1) + x.softmax(-1) * x.log_softmax(2)),
    "linear": (VECTOR, lambda x, a, b: b(a(x)), nn.Linear(8, 5), nn.Linear(5, 3, bias=False)),
    "linear of rows": (
        IMAGE,
        lambda x, a: a(x) + (x @ a.weight.t()) + F.linear(x, a.weight * 2, -a.bias),
        nn.Linear(8, 3),
    ),
    "addmm": (
        SEQUENCE,
        lambda x, a: torch.addmm(a.bias, x.view(-1, 8), a.weight, beta=2).view(-1, 5, 8) + a(x),
        nn.Linear(8, 8),
    ),
    "products": (IMAGE, lambda x: x @ x[:, :1].mT + (x @ torch.arange(8.0).double())[..., None]),
    "einsum": (IMAGE, lambda x: torch.einsum("bchw,bdhw->bcd", x, x.sin())),
    "attention": (
        SEQUENCE,
        lambda x: attend(x) + attend(x, is_causal=True, scale=0.3) + attend(x, attn_mask=MASK),
    ),
    "a row without keys": (SEQUENCE, lambda x: attend(x, attn_mask=(x[:, None, :, :1] > 0) & MASK)),
    "encoder": (
        SEQUENCE,
        lambda x, a: a(x),
        nn.TransformerEncoderLayer(8, 2, 16, 0, batch_first=True),
    ),
    "cross attention": (
        SEQUENCE,
        lambda x, a: a(x, x[:, :3], x[:, 2:])[0],
        nn.MultiheadAttention(8, 2, batch_first=True),
    ),
    "recurrent cells": (
        VECTOR,
        lambda x, a, b: a(x, b(x, (x, x))[0]),
        nn.GRUCell(8, 8),
        nn.LSTMCell(8, 8),
    ),
    "embedding": (
        SEQUENCE,
        lambda x, a: x * a((x[..., 0] > 0).long() + 1) + a(torch.tensor([0, 1, 2, 2, 1])),
        nn.Embedding(3, 8, padding_idx=1),
    ),
    "tied embedding": (
        SEQUENCE,
        lambda x, a: F.linear(a((x[..., 0] > 0).long()) * x, a.weight),
        nn.Embedding(3, 8),
    ),
    "conv1d": (SEQUENCE, lambda x, a: a(x), nn.Conv1d(5, 3, 3, 2, 2, 2)),
    "conv2d": (
        IMAGE,
        lambda x, a, b: b(a(x)),
        nn.Conv2d(4, 6, (3, 2), groups=2, bias=False),
        nn.Conv2d(6, 2, 4, padding="same"),
    ),
    "conv3d": (
        VOLUME,
        lambda x, a, b: b(a(x)),
        nn.Conv3d(2, 3, 3, 2, 1),
        nn.ConvTranspose3d(3, 2, 3, 2, 1, (1, 0, 1)),
    ),
    "fixed kernel": (IMAGE, lambda x: F.conv2d(x, torch.ones(4, 1, 3, 3).double(), groups=4)),
    "padding": (
        IMAGE,
        lambda x: (
            sum(F.pad(x, (1, 2, 0, 3), mode) for mode in ("reflect", "replicate", "circular"))
            + F.pad(x, (-1, 4, 2, 1), value=2)
        ),
    ),
    "max pooling": (
        VOLUME,
        lambda x: (
            F.max_pool3d(x, 3, 2, 1)
            + F.max_pool3d(x, 2, ceil_mode=True)
            + F.adaptive_max_pool3d(x, 1)
        ),
    ),
    "pooling of lines": (
        SEQUENCE,
        lambda x: F.max_pool1d(x, 2) + F.avg_pool1d(x, 2) + F.adaptive_avg_pool1d(x, 4),
    ),
    "average pooling": (
        IMAGE,
        lambda x: (
            F.avg_pool2d(x, 3, 2, 1)
            + F.avg_pool2d(x, 3, 2, 1, count_include_pad=False)
            * F.avg_pool2d(x, 3, 2, ceil_mode=True)
            + F.avg_pool2d(x, 2, divisor_override=3)
        ),
    ),
    "adaptive pooling": (
        VOLUME,
        lambda x: F.adaptive_avg_pool3d(x, (2, 2, 4)) + F.adaptive_avg_pool3d(x, 1),
    ),
    "upsampling": (
        VOLUME,
        lambda x: sum(
            F.interpolate(x, None, 2, *how)
            for how in (["nearest"], ["trilinear"], ["trilinear", True], ["nearest-exact"])
        ),
    ),
    "resizing": (
        IMAGE,
        lambda x: sum(
            F.interpolate(x, (9, 5), None, *how)
            for how in (["nearest"], ["bilinear"], ["bilinear", True], ["bicubic"], ["area"])
        ),
    ),
    "resizing by a fraction": (
        IMAGE,
        lambda x: F.interpolate(x, scale_factor=1.3, mode="bilinear"),
    ),
    "layer norm": (
        IMAGE,
        lambda x, a, b: a(x) * b(x) + F.layer_norm(x, [8], a.weight + 1),
        nn.LayerNorm(8),
        nn.LayerNorm((6, 8), bias=False),
    ),
    "rms norm": (SEQUENCE, lambda x, a: a(x), nn.RMSNorm(8)),
    "group norm": (
        IMAGE,
        lambda x, a, b, c: a(x) + b(x) * c(x),
        nn.GroupNorm(2, 4),
        nn.InstanceNorm2d(4),
        nn.InstanceNorm2d(4, affine=True),
    ),
    "batch norm": (
        IMAGE,
        lambda x, a, b: a(x) * b(x) + a(x.sin()),
        nn.BatchNorm2d(4, momentum=0.3),
        nn.BatchNorm2d(4, affine=False, momentum=1),
    ),
    "batch norm of vectors": (VECTOR, lambda x, a: a(x), nn.BatchNorm1d(8)),
    "batch norm of rows": (
        SEQUENCE,
        lambda x, a: a(x.flatten(0, 1)).view(x.shape),
        nn.BatchNorm1d(8),
    ),
    "settled batch norm": (IMAGE, lambda x, a: a(x), nn.BatchNorm2d(4).eval()),
    "local response": (IMAGE, lambda x, a: a(x), nn.LocalResponseNorm(3, 1)),
}


@pytest.mark.parametrize("name", CASES)
def test_outputs_and_a_step_are_those_of_pytorch(name):
    torch.manual_seed(0)
    module = Around(*copy.deepcopy(CASES[name])).double()
    x = torch.randn(3, *CASES[name][0]).double()
    model = tw.from_torch(module, x)

    output = module(x)
    y = torch.randn_like(output)
    F.mse_loss(output, y).backward()
    torch.optim.SGD(module.parameters(), lr=0.1).step()
    model.fit(x, y, loss="mse", optimizer=tw.SGD(0.1), progress=False)
    state = model.state_dict()
    for key, expected in module.state_dict().items():
        assert distance(state[key], expected) < 1e-9, key
    assert distance(model.predict(x), module.eval()(x)) < 1e-9

    # The stored calls take other sizes by themselves, or refuse them.
    model.save("saved")
    loaded = tw.load("saved")
    for count in (1, 5):
        more = torch.randn(count, *x.shape[1:]).double()
        assert distance(loaded.predict(more, batch_size=count), module(more)) < 1e-9
    for extra in (-1, 3):
        wider = torch.randn(2, *x.shape[1:-1], x.shape[-1] + extra).double()
        with contextlib.suppress(tw.InputError):
            assert distance(loaded.predict(wider), module(wider)) < 1e-9
