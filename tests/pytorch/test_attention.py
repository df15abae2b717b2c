"""Attention, from PyTorch's function or written by hand, runs with no tensor of its scores."""

import math

import pytest
import torch
from torch import nn
from torch.nn.functional import dropout
from torch.nn.functional import scaled_dot_product_attention as attend

import tilewise as tw
from compiled import Does, assert_same, gradients

SAMPLES, HEADS, TOKENS, DEPTH = 2, 4, 400, 4
SCORE_BYTES = 4 * SAMPLES * HEADS * TOKENS**2
EARLIER = torch.ones(TOKENS, TOKENS, dtype=torch.bool).tril()
# The second sample has 90 tokens.
PRESENT = (torch.arange(TOKENS) < torch.tensor([[TOKENS], [90]]))[:, None, None]


def _in_windows(self, q, k, v):
    scores = (q * 0.5) @ k.mT + self.bias
    scores = scores.view(1, SAMPLES, HEADS, TOKENS, TOKENS) + ~PRESENT * -100.0
    return scores.view(-1, HEADS, TOKENS, TOKENS).softmax(-1).to(v.dtype) @ v


def _flattened(_self, q, k, v):
    q, k, v = (x.flatten(0, 1) for x in (q, k, v))
    return torch.bmm(v.mT, torch.bmm(q, k.mT).softmax(2).permute(0, 2, 1))


def _by_einsum(self, q, k, v):
    scores = torch.einsum("bhid,bhjd->bhij", q, k) * self.temperature
    return torch.einsum("bhij,bhjd->bihd", scores.softmax(-1), v)


FORMS = {
    "plain": lambda _, q, k, v: attend(q, k, v),
    "causal": lambda _, q, k, v: attend(q, k, v, is_causal=True, scale=0.3),
    "causal with fewer queries": lambda _, q, k, v: attend(q[:, :, :333], k, v, is_causal=True),
    "padding": lambda _, q, k, v: attend(q, k, v, PRESENT),
    "bias": lambda self, q, k, v: attend(q, k, v, self.bias),
    "grouped queries": lambda _, q, k, v: attend(q, k[:, :2], v[:, :2], enable_gqa=True),
    "one head of keys": lambda _, q, k, v: (q @ k[:, :1].mT).softmax(-1) @ v[:, :1],
    "by hand": lambda _, q, k, v: (
        (q @ k.mT / 2).masked_fill(~EARLIER, -math.inf).softmax(-1, torch.float32) @ v
    ),
    "a finite mask before the scale": lambda _, q, k, v: (
        torch.softmax((q @ k.mT).masked_fill(PRESENT == 0, -1e4) / 2, 3) @ v
    ),
    "windows": _in_windows,
    "flattened and transposed": _flattened,
    "einsum": _by_einsum,
}


def layer(form):
    def forward(self, x):
        return form(self, *self.linear(x).view(SAMPLES, -1, 3, HEADS, DEPTH).permute(2, 0, 3, 1, 4))

    torch.manual_seed(0)
    return Does(
        forward,
        linear=nn.Linear(6, 3 * HEADS * DEPTH),
        bias=nn.Parameter(torch.randn(TOKENS)[None]),
        temperature=nn.Parameter(torch.rand(HEADS, 1, 1)),
    )


def values_and_gradients(module):
    x = torch.randn(SAMPLES, TOKENS, 6, requires_grad=True)
    y = module(x)
    y.square().sum().backward()
    return y, x.grad, gradients(module)


@pytest.mark.parametrize("name", FORMS)
def test_it_is_pytorchs_and_stores_no_scores(name):
    assert_same(values_and_gradients, layer(FORMS[name]), 1e-3)
    plan = tw.plan(layer(FORMS[name]), torch.randn(SAMPLES, TOKENS, 6))
    assert plan.bytes_per_rank < 0.7 * SCORE_BYTES


@pytest.mark.parametrize("split", [{"sample": 2}, {"height": 3}, {"filter": 2, "height": 2}])
def test_dropout_is_the_same_under_a_split(split):
    found = []
    for settings in ({}, {"split": split}):
        module = layer(lambda self, q, k, v: attend(q, k, v, self.bias, 0.25))
        found.append(values_and_gradients(tw.compile(module, **settings)))
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-3)


def test_dropout_keeps_the_probabilities_that_are_returned():
    def form(_self, q, k, v):
        probabilities = dropout((q @ k.mT).softmax(-1), 0.25)
        return probabilities @ v, probabilities, v

    y, probabilities, v = tw.compile(layer(form))(torch.randn(SAMPLES, TOKENS, 6))
    assert (probabilities == 0).float().mean().item() == pytest.approx(0.25, abs=0.01)
    torch.testing.assert_close(y, probabilities @ v)


def test_a_query_that_sees_nothing_gives_what_pytorch_gives():
    nothing = EARLIER.tril(-1)

    def form(_self, q, k, v):
        by_hand = (q @ k.mT).masked_fill(~nothing, -math.inf).softmax(-1) @ v
        return attend(q, k, v, nothing), by_hand.nan_to_num(7)

    assert_same(lambda module: module(torch.randn(SAMPLES, TOKENS, 6)), layer(form))


def test_it_stores_no_scores_under_autocast():
    with torch.autocast("cpu"):
        plan = tw.plan(layer(FORMS["by hand"]), torch.randn(SAMPLES, TOKENS, 6))
        assert_same(lambda module: module(torch.randn(2, TOKENS, 6)), layer(FORMS["by hand"]), 2e-2)
    assert plan.bytes_per_rank < 0.7 * SCORE_BYTES
