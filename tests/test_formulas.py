"""Whole tensors of every operator and layer, against formulas written here in NumPy."""

import math
import re

import numpy as np
import pytest
from driver import (
    ROOT,
    data_layer,
    experiment,
    layer,
    metric,
    packed,
    reader,
    tilewise,
    train,
)
from formulas import check

RANDOM = np.random.default_rng(0)
ERF = np.vectorize(math.erf)


def one_op(name, settings=""):
    return f"ops {{ parameters {{ {packed(f'{name}Operator', settings)} }} }}"


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axes):
    return np.exp(x) / np.exp(x).sum(axes, keepdims=True)


def normalized(x, axes, ddof=0):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True, ddof=ddof) + 1e-5)


def finite_or_zero(a, b):
    return np.divide(a, b, out=np.zeros_like(b), where=b != 0)


# Halves meet the ties and zeros. The others lie inside the operators' domains.
A, B, C = RANDOM.integers(-5, 6, (3, 4, 50)) / 2
P, Q = RANDOM.uniform(0.05, 0.95, (2, 4, 50))
SELU = 1.0507009873554805 * np.where(A > 0, A, 1.6732632423543772 * np.expm1(A))
GELU = A / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (A + 0.044715 * A**3)))
OPERATORS = {
    "Negative": ([A], -A),
    "Abs": ([A], abs(A)),
    "Sign": ([A], np.sign(A)),
    "Square": ([A], A * A),
    "Round": ([A], np.sign(A) * np.floor(abs(A) + 0.5)),
    "Ceil": ([A], np.ceil(A)),
    "Floor": ([A], np.floor(A)),
    "LogicalNot": ([A], A == 0),
    "Reciprocal": ([P], 1 / P),
    "SafeReciprocal": ([A], finite_or_zero(1, A)),
    "Sqrt": ([P], P**0.5),
    "Rsqrt": ([P], P**-0.5),
    **{
        name: ([P], getattr(np, name.lower())(P))
        for name in [
            "Exp",
            "Expm1",
            "Log",
            "Log1p",
            "Cos",
            "Sin",
            "Tan",
            "Acos",
            "Asin",
            "Atan",
            "Cosh",
            "Sinh",
            "Tanh",
            "Asinh",
            "Atanh",
        ]
    },
    "Acosh": ([1 + P], np.acosh(1 + P)),
    "Erf": ([A], ERF(A)),
    "ErfInv": ([ERF(A * P)], A * P),
    "Gelu": ([A], GELU),
    "Selu": ([A], SELU),
    "Sigmoid": ([A], sigmoid(A)),
    "Logistic": ([A], sigmoid(A)),
    "LogSigmoid": ([A], np.log(sigmoid(A))),
    "LogSoftmax": ([A], np.log(softmax(A, 1))),
    "Softplus": ([A], np.log1p(np.exp(A))),
    "Softsign": ([A], A / (1 + abs(A))),
    "Add": ([A, B], A + B),
    "Subtract": ([A, B], A - B),
    "Multiply": ([A, B], A * B),
    "Divide": ([A, P], A / P),
    "SafeDivide": ([A, B], finite_or_zero(A, B)),
    "Mod": ([A, P], np.fmod(A, P)),
    "Pow": ([1 + P, A], (1 + P) ** A),
    "SquaredDifference": ([A, B], (A - B) ** 2),
    "Max": ([A, B], np.maximum(A, B)),
    "Min": ([A, B], np.minimum(A, B)),
    "Equal": ([A, B], np.equal(A, B)),
    "NotEqual": ([A, B], np.not_equal(A, B)),
    "Less": ([A, B], np.less(A, B)),
    "LessEqual": ([A, B], np.less_equal(A, B)),
    "Greater": ([A, B], np.greater(A, B)),
    "GreaterEqual": ([A, B], np.greater_equal(A, B)),
    "LogicalAnd": ([A, B], np.logical_and(A, B)),
    "LogicalOr": ([A, B], np.logical_or(A, B)),
    "LogicalXor": ([A, B], np.logical_xor(A, B)),
    "BinaryCrossEntropy": ([P, Q], -Q * np.log(P) - (1 - Q) * np.log(1 - P)),
    "SigmoidBinaryCrossEntropy": ([A, B], np.log1p(np.exp(A)) - A * B.clip(0, 1)),
    "BooleanAccuracy": ([A, B], (A >= 0.5) == (B >= 0.5)),
    "BooleanFalseNegative": ([A, B], (A < 0.5) & (B >= 0.5)),
    "BooleanFalsePositive": ([A, B], (A >= 0.5) & (B < 0.5)),
    "Clamp": ([A], A.clip(-1, 0.5), "min: -1 max: 0.5"),
    "Select": ([A, B, C], np.where(A == 1, B, C), "value: 1 epsilon: 0.5"),
    **{
        name: ([A], expected, "constant: 1.5")
        for name, expected in {
            "AddConstant": A + 1.5,
            "SubtractConstant": A - 1.5,
            "ConstantSubtract": 1.5 - A,
            "Scale": A * 1.5,
            "MaxConstant": np.maximum(A, 1.5),
            "MinConstant": np.minimum(A, 1.5),
            "EqualConstant": A == 1.5,
            "NotEqualConstant": A != 1.5,
            "LessConstant": A < 1.5,
            "LessEqualConstant": A <= 1.5,
            "GreaterConstant": A > 1.5,
            "GreaterEqualConstant": A >= 1.5,
        }.items()
    },
}


def test_the_table_has_every_operator_of_the_schema():
    names = re.findall(r"message (\w+)Operator", (ROOT / "proto/operators.proto").read_text())
    # test_complex.py and test_extension.py have the others.
    others = ["Real", "Imag", "Angle", "Conj", "Complex", "External"]
    assert sorted(names) == sorted([*OPERATORS, *others])


@pytest.mark.parametrize("name", OPERATORS)
def test_operator(name):
    inputs, expected, *settings = OPERATORS[name]
    check(f"operator_layer {{ {one_op(name, *settings)} }}", inputs, expected)
    assert f"operator {name}(" in tilewise("describe", "--prototext=net.prototext").stdout


def windows(x, size, stride, pad, dilation=1, fill=0.0):
    """Samples x channels x rows x columns x window rows x window columns."""
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)], constant_values=fill)
    span = dilation * (size - 1) + 1
    views = np.lib.stride_tricks.sliding_window_view(padded, (span, span), (2, 3))
    return views[:, :, ::stride, ::stride, ::dilation, ::dilation]


def deconvolved(x, kernel, stride):
    y = np.zeros((len(x), kernel.shape[1], *(stride * (n - 1) + 3 for n in x.shape[2:])))
    for i, j in np.ndindex(x.shape[2:]):
        y[:, :, stride * i : stride * i + 3, stride * j : stride * j + 3] += np.einsum(
            "nc,cfhw->nfhw", x[:, :, i, j], kernel
        )
    return y


def per_sample(x):
    return x.reshape(len(x), -1).sum(1, keepdims=True)


X, Y = RANDOM.normal(size=(2, 3, 4, 6, 5))
M, V = RANDOM.normal(size=(6, 30)), RANDOM.normal(size=6)
K = RANDOM.normal(size=(4, 2, 3, 3))
LABELS = np.array([-100.0, 0, 1, 2, 3, -100])[RANDOM.integers(-1, 5, (3, 1, 6, 5)) + 1]
POOL = "pooling {{ pool_mode: '{}' num_dims: 2 pool_dims_i: 3 pool_strides_i: 2 pool_pads_i: 1 }}"
PRODUCT = (X.reshape(3, 4, 30) @ M.T + V).reshape(3, 4, 2, 3)
GROUPED = np.einsum(
    "ngchwij,gfcij->ngfhw",
    windows(X, 3, 2, 2, 2).reshape(3, 2, 2, 3, 3, 3, 3),
    K.reshape(2, 2, 2, 3, 3),
)
XT, YT = X.swapaxes(2, 3), Y.swapaxes(2, 3)
LAYERS = [
    ("channelwise_fully_connected { output_channel_dims: [2, 3] }", [X], PRODUCT, [M, V]),
    (
        "channelwise_fully_connected { output_channel_dims: [2, 3] transpose { value: true } }",
        [X],
        PRODUCT,
        [M.T, V],
    ),
    (
        "fully_connected { num_neurons: 6 has_bias: true }",
        [X[:, 0]],
        X[:, 0].reshape(3, 30) @ M.T + V,
        [M, V],
    ),
    ("matmul {}", [X[:, 0], YT[:, 0]], X[:, 0] @ YT[:, 0]),
    ("matmul { transpose_a: true }", [X, Y], XT @ Y),
    ("matmul { transpose_b: true }", [X, Y], X @ YT),
    ("matmul { transpose_a: true transpose_b: true }", [X, YT], XT @ Y),
    ("tessellate { dims: [2, 4, 3, 2] }", [X], np.tile(X[:, None, :, :3, :2], (1, 2, 1, 1, 1))),
    ("tessellate { dims: [3, 13, 10] }", [X], np.tile(X, (1, 1, 3, 2))[:, :3, :13]),
    ("permute { axes: [1, 2, 0] }", [X], X.transpose(0, 2, 3, 1)),
    ("permute { axes: [1, 0] }", [X], XT),
    ("reshape { dims: [8, 0, -1] }", [X], X.reshape(3, 8, 15, 1)),
    ("concatenation { axis: 2 }", [X, Y], np.concatenate([X, Y], 3)),
    ("slice { axis: 1 slice_points: [2, 5] }", [X], X[:, :, 2:5]),
    (
        "convolution { num_dims: 2 out_channels: 4 kernel_size: 3 stride: 2 padding: 2 dilation: 2 "
        "groups { value: 2 } }",
        [X],
        GROUPED.reshape(3, 4, 3, 3) + V[:4, None, None],
        [K, V[:4]],
    ),
    (
        "deconvolution { num_dims: 2 out_channels: 2 kernel_size: 3 stride: 2 padding: 1 "
        "output_padding: 1 has_bias {} }",
        [X],
        deconvolved(X, K, 2)[:, :, 1:, 1:],
        [K],
    ),
    (POOL.format("max"), [X], windows(X, 3, 2, 1, fill=-np.inf).max((4, 5))),
    (POOL.format("average"), [X], windows(X, 3, 2, 1).mean((4, 5))),
    (POOL.format("average_no_pad"), [X], np.nanmean(windows(X, 3, 2, 1, fill=np.nan), (4, 5))),
    ("batch_normalization {}", [X], normalized(X, (0, 2, 3), 1) * V[:4, None, None], [V[:4]]),
    ("layer_norm { start_dim: -1 bias: true }", [X], normalized(X, 3) + V[:5], [V[:5]]),
    ("instance_norm {}", [X], normalized(X, (2, 3))),
    ("relu {}", [X], X.clip(0)),
    ("leaky_relu {}", [X], np.maximum(X, 0.01 * X)),
    ("elu { alpha: 2 }", [X], np.where(X > 0, X, 2 * np.expm1(X))),
    ("softmax {}", [X], softmax(X, (1, 2, 3))),
    ("softmax { softmax_mode: 'channel' }", [X], softmax(X, 1)),
    ("log_softmax {}", [X], np.log(softmax(X, (1, 2, 3)))),
    ("channelwise_softmax { dim: 1 }", [X], softmax(X, (1, 3))),
    ("channelwise_softmax { dim: 1 single_dim_mode: true }", [X], softmax(X, 2)),
    ("cross_entropy {}", [P, Q], per_sample(-Q * np.log(P))),
    (
        "cross_entropy { use_labels: true }",
        [np.exp(X), LABELS],
        per_sample(-X * (np.arange(4)[:, None, None] == LABELS)),
    ),
    ("mean_squared_error {}", [X, Y], per_sample((X - Y) ** 2) / 120),
    ("l2_norm2 {}", [P], per_sample(P * P)),
    ("l1_norm {}", [A], per_sample(abs(A))),
    (
        "categorical_accuracy {}",
        [A.reshape(50, 2, 2), B.reshape(50, 2, 2)],
        (A.reshape(50, 4).argmax(1) == B.reshape(50, 4).argmax(1))[:, None],
    ),
    ("reduction {}", [A], per_sample(A)),
    ("channelwise_mean {}", [X], X.mean((2, 3))),
    ("sum {}", [A, B, C], A + B + C),
    ("hadamard {}", [A, B, C], A * B * C),
    ("weighted_sum { scaling_factors: [2, -3] }", [A, B], 2 * A - 3 * B),
    ("weights_layer { dims: [2, 3] }", [], np.tile(V.reshape(2, 3), (3, 1, 1)), [V]),
    ("constant { value: 2 num_neurons: 3 }", [], np.full((2, 3), 2)),
    ("mini_batch_index {}", [], np.arange(5)[:, None]),
    ("mini_batch_size {}", [], np.full((5, 1), 5)),
    (
        f"operator_layer {{ {one_op('Subtract')} {one_op('Tanh')} {one_op('Multiply')} }}",
        [A, B, C],
        np.tanh(A - B) * C,
    ),
]


def interpolated(x, factors, corners):
    for axis, factor in enumerate(factors, 2):
        n = x.shape[axis]
        centres = (np.arange(n * factor) + 0.5) / factor - 0.5
        places = np.linspace(0, n - 1, n * factor) if corners else centres
        rows = np.array([np.interp(places, np.arange(n), unit) for unit in np.eye(n)])
        x = np.moveaxis(np.tensordot(x, rows, (axis, 0)), -1, axis)
    return x


def dice(p, t, smooth=1e-5, power=1):
    overlap, sizes = (p * t).sum((2, 3)), (p**power + t**power).sum((2, 3))
    return 1 - ((2 * overlap + smooth) / (sizes + smooth)).mean(1, keepdims=True)


def dice_score(x, labels, classes):
    def of_sample(found, wanted):
        pairs = [((found == c) & (wanted >= 0), wanted == c) for c in classes]
        return np.mean([2 * (p & t).sum() / (p.sum() + t.sum()) for p, t in pairs if (p | t).any()])

    return np.array([[of_sample(*both)] for both in zip(x.argmax(1), labels, strict=True)])


def padding_row(mode, numpy_mode):
    body = f"padding {{ mode: '{mode}' before: [2, 0] after: [5, 3] }}"
    return body, [X], np.pad(X, [(0, 0), (0, 0), (2, 5), (0, 3)], numpy_mode)


LINEAR = "upsample {{ upsample_mode: 'linear' has_vectors: true scale_factors: {} {} }}"
SCALE, BIAS = V[:4, None, None], V[2:, None, None]
HOT = np.arange(4)[:, None, None] == LABELS
SURPRISE = -np.log(softmax(X, 1))
VOLUME_LAYERS = [
    (
        "group_norm { num_groups: 2 scale: true bias: true }",
        [X],
        normalized(X.reshape(3, 2, -1), 2).reshape(X.shape) * SCALE + BIAS,
        [SCALE, BIAS],
    ),
    (
        "instance_norm { scale: true bias: true }",
        [X],
        normalized(X, (2, 3)) * SCALE + BIAS,
        [SCALE, BIAS],
    ),
    ("upsample { upsample_mode: 'nearest' scale_factors_i: 3 }", [X], X.repeat(3, 2).repeat(3, 3)),
    (LINEAR.format(3, ""), [X[:, 0]], interpolated(X[:, 0], [3], False)),
    (LINEAR.format([2, 3], "align_corners: true"), [X], interpolated(X, [2, 3], True)),
    (LINEAR.format([2, 1, 4], ""), [X[:, None]], interpolated(X[:, None], [2, 1, 4], False)),
    padding_row("zero", "constant"),
    padding_row("reflect", "reflect"),
    padding_row("replicate", "edge"),
    padding_row("circular", "wrap"),
    ("prelu {}", [X], np.where(X > 0, X, 0.25 * X)),
    ("prelu { per_channel: true }", [X], np.where(X > 0, X, SCALE * X), [SCALE]),
    (
        "cross_entropy { from_logits: true mean: true }",
        [X, abs(Y)],
        per_sample(abs(Y) * SURPRISE) / 30,
    ),
    (
        "cross_entropy { use_labels: true from_logits: true mean: true }",
        [X, LABELS],
        per_sample(HOT * SURPRISE) / per_sample(HOT),
    ),
    (
        "dice_loss { use_labels: true }",
        [softmax(X, 1), LABELS],
        dice(softmax(X, 1) * (LABELS >= 0), HOT),
    ),
    ("dice_score { use_labels: true }", [X, LABELS], dice_score(X, LABELS[:, 0], range(4))),
    ("dice_score { skip_background: true }", [X, Y], dice_score(X, Y.argmax(1), range(1, 4))),
    (
        "dice_loss { skip_background: true squared: true smooth { value: 1 } }",
        [X, Y],
        dice(X[:, 1:], Y[:, 1:], 1, 2),
    ),
    ("cross_grid_sum {}", [X, Y], X + Y),
]


@pytest.mark.parametrize("row", VOLUME_LAYERS, ids=lambda row: row[0][:40])
def test_volume_layer_whole_and_split(row):
    check(*row)
    check(*row, flags=["--split=height=2,width=2", "--poison"], ranks=4)


@pytest.mark.parametrize("row", LAYERS, ids=lambda row: row[0][:40])
def test_layer(row):
    check(*row)


@pytest.mark.parametrize("index", [0, 5, 7, 8, 13, 14, 18])
def test_layer_split_under_mpi(index):
    check(*LAYERS[index], flags=["--split=channel=2,height=2", "--poison"], ranks=4)


def test_a_value_list_runs_column_by_column():
    np.save("x.npy", np.array([[1.0, 10, 100]]))
    for transpose, total in [("false", 531**2 + 642**2), ("true", 321**2 + 654**2)]:
        model = data_layer() + metric("norm") + layer("norm", "y", "l2_norm2 {}")
        model += layer(
            "y", "x", f"weights: 'w' fully_connected {{ num_neurons: 2 transpose: {transpose} }}"
        )
        model += "weights { name: 'w' initializer { value_initializer { values: [1,2,3,4,5,6] } } }"
        assert train(experiment(model, reader()))["metrics"]["train"]["norm"] == total
