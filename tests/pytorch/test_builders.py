"""The builders that PyTorch's operations lower to give its values and its gradients."""

import numpy as np
import pytest
import torch
from torch.nn.functional import interpolate

from tilewise import ops


def assert_matches(build, formula, x, tolerance=1e-11):
    graph = ops.Graph()
    ops.output(build(ops.input(graph, "x", x.shape, x.numpy().dtype)))
    function = ops.Function(graph, ["x"])
    (y,), frame = function.forward(x=x.numpy())
    expected = formula(x := x.clone().requires_grad_())
    np.testing.assert_allclose(y, expected.detach(), tolerance, tolerance, strict=True)
    dy = torch.randn(expected.shape, dtype=expected.dtype)
    expected.backward(dy)
    np.testing.assert_allclose(
        function.backward(frame, [dy.numpy()])["x"], x.grad, tolerance, tolerance
    )


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("rule", "settings"),
    [
        ("nearest", {"mode": "nearest"}),
        ("nearest_exact", {"mode": "nearest-exact"}),
        ("linear", {"mode": "bilinear"}),
        ("linear_by_corners", {"mode": "bilinear", "align_corners": True}),
        ("cubic", {"mode": "bicubic"}),
        ("cubic_by_corners", {"mode": "bicubic", "align_corners": True}),
        ("area", {"mode": "area"}),
        ("antialiased_linear", {"mode": "bilinear", "antialias": True}),
        ("antialiased_cubic", {"mode": "bicubic", "antialias": True}),
    ],
)
def test_resampling(rule, settings):
    # PyTorch's kernels for nearest neighbours agree with each other only in single precision.
    dtype, tolerance = (torch.float32, 1e-5) if "nearest" in rule else (torch.float64, 1e-11)
    sizes = [(a, b, 0) for a in (1, 2, 3, 7, 10, 26) for b in (1, 2, 5, 14, 22, 82)]
    if "corners" not in rule and rule != "area":
        sizes += [(a, int(a * factor), factor) for a in (7, 10) for factor in (0.3, 0.75, 1.7, 2.5)]
    for inputs, outputs, factor in sizes:
        size = {"scale_factor": (factor, 1)} if factor else {"size": (outputs, 3)}
        assert_matches(
            lambda x, outputs=outputs, factor=factor: ops.resample(
                x, 2, rule, outputs, factor=factor
            ),
            lambda x, size=size: interpolate(x, **size, **settings),
            torch.randn(1, 2, inputs, 3, dtype=dtype),
            tolerance,
        )


@pytest.mark.parametrize(
    ("build", "formula"),
    [
        (lambda x: ops.cumsum(x, 1), lambda x: x.cumsum(1)),
        (lambda x: ops.cumsum(x, 0, reverse=True), lambda x: x.flip(0).cumsum(0).flip(0)),
        (lambda x: ops.cumprod(x, 1), lambda x: x.cumprod(1)),
        (lambda x: ops.cummax(x, 1), lambda x: x.cummax(1).values),
        (
            lambda x: x * ops.convert(ops.cummax_indices(x, 0), x.dtype),
            lambda x: x * x.cummax(0).indices,
        ),
        (lambda x: ops.reduce_product(x, 1), lambda x: x.prod(1, keepdim=True)),
        (lambda x: ops.reduce_min(x, [1]), lambda x: x.amin(1, keepdim=True)),
        (
            lambda x: x % 0.7 + 5.2 % (x + 0.1),
            lambda x: x % 0.7 + torch.remainder(torch.tensor(5.2, dtype=x.dtype), x + 0.1),
        ),
        (lambda x: x * (x // -0.3), lambda x: x * (x.detach() // -0.3)),
        (lambda x: x * ops.trunc_divide(x, 0.3), lambda x: x * x.div(0.3, rounding_mode="trunc")),
        (lambda x: x * ops.round_even(x) + ops.trunc(x), lambda x: x * x.round() + x.trunc()),
        (lambda x: ops.fft(x, None, 0, 40)[1], lambda x: torch.fft.fft(x, dim=0).imag),
        (lambda x: ops.normalize(x, [0], 1e-5)[0], lambda x: torch.layer_norm(x.T, [40]).T),
    ],
)
def test_operations_with_zeros_and_ties(build, formula):
    assert_matches(build, formula, torch.randint(-4, 5, (40, 9)).double() / 2)
