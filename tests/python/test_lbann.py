"""LBANN's front end: classes, modules and networks."""

import re

import numpy as np
import pytest
from driver import ROOT
from google.protobuf import text_format

import tilewise.lbann as lbann
from tilewise.schema import as_text

RANDOM = np.random.default_rng(8)
X = RANDOM.normal(size=(3, 12))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def samples(*dims):
    return lbann.Reshape(lbann.Input(data_field="samples"), dims=dims)


def fix(weights, *shape):
    """Gives weights known values, and returns those."""
    values = RANDOM.normal(size=shape)
    weights.initializer = lbann.ValueInitializer(values=values.T.flat)
    return values


def check(layer, expected):
    found = lbann.evaluate(layer, X, [layer.name])
    assert found.shape == np.shape(expected)
    np.testing.assert_allclose(found, expected, 1e-4, 1e-5)


def test_each_choice_of_the_schema_has_a_class_with_its_fields():
    count = 0
    for holder in ("Layer", "Callback", "Optimizer", "Initializer"):
        for field in getattr(lbann.lbann_pb2, holder).DESCRIPTOR.oneofs[0].fields:
            made = getattr(lbann, field.message_type.name)()
            assert made.export_proto().HasField(field.name)
            assert list(made.fields) == list(field.message_type.fields_by_name)
            count += 1
    assert count > 160
    for name in re.findall(r"message (\w+)Operator", (ROOT / "proto/operators.proto").read_text()):
        assert (
            getattr(lbann.ops, name)()
            .export_proto()
            .parameters.type_url.endswith(f".{name}Operator")
        )
        assert issubclass(getattr(lbann, name), lbann.Layer)


def test_python_values_fill_a_layers_message():
    weights = lbann.Weights(name="w")
    x = lbann.Input(name="x")
    y = lbann.Convolution(
        x,
        name="y",
        weights=weights,
        kernel_size=np.int64(3),
        stride="2 1",
        padding=np.array([0, 1]),
        has_bias=False,
        groups=2,
        device="cpu",
        datatype=lbann.DataType.DOUBLE,
        hint_layer=x,
        grid_tag={"value": 0},
        parallel_strategy={"depth_groups": 2, "grid_tag": 1},
    )
    y.out_channels = 5
    expected = """name: "y" parents: "x" weights: "w" device_allocation: "cpu" datatype: DOUBLE
        hint_layer: "x" grid_tag {}
        parallel_strategy { depth_groups: 2 grid_tag { value: 1 } }
        convolution { out_channels: 5 kernel_size: 3 stride: [2, 1] padding: [0, 1]
                      groups { value: 2 } has_bias {} }"""
    assert y.export_proto() == text_format.Parse(expected, lbann.layers_pb2.Layer())
    assert x.export_proto().children == ["y"]
    assert lbann.CallbackDumpOutputs(layers=[x, "y"]).export_proto().dump_outputs.layers == "x y"


def test_a_model_collects_the_connected_graph():
    x = lbann.Input()
    side = lbann.FullyConnected(x, weights=lbann.Weights(name="w"))
    end = lbann.Relu(x)
    penalty = lbann.L2WeightRegularization(side.weights, 0)
    model = lbann.Model(1, end, objective_function=[end, penalty], metrics=lbann.Metric(end))
    assert model.layers[0] is x
    assert set(model.layers) == {x, side, end}
    assert [one.name for one in model.weights] == ["w"]
    assert "l2_weight" not in as_text(model.export_proto())


def test_operators():
    x = samples(12)
    check(lbann.Clamp(x), X.clip(0, 1))
    check(lbann.Select(lbann.Sign(x), x, value=1, if_true=7), np.where(X > 0, 7, X))
    check(
        lbann.OperatorLayer(x, ops=[lbann.ops.Scale(constant=2), lbann.ops.Tanh()]), np.tanh(2 * X)
    )


def test_functions():
    x, rows = samples(3, 4), X.reshape(3, 3, 4)
    check(lbann.modules.Silu(x), rows * sigmoid(rows))
    check(
        lbann.modules.Permute(x, (3, 2, 2), (2, 0, -2)),
        rows.reshape(3, 3, 2, 2).transpose(0, 3, 1, 2),
    )
    for axis in (0, 1):
        check(lbann.modules.Cumsum(x, (3, 4), axis), rows.cumsum(axis + 1))
    check(
        lbann.modules.PeriodicPadding2D(x, 3, 4),
        np.pad(rows[:, None], [(0, 0)] * 2 + [(1, 1)] * 2, "wrap"),
    )


def test_a_module_shares_its_weights():
    module = lbann.modules.FullyConnectedModule(12, activation=lbann.Tanh)
    w, b = fix(module.weights[0], 12, 12), fix(module.weights[1], 12)
    check(module(module(samples(12))), np.tanh(np.tanh(X @ w.T + b) @ w.T + b))


def test_lstm():
    cell = lbann.modules.LSTMCell(12)
    w, b = fix(cell.weights[0], 48, 24), fix(cell.weights[1], 48)
    x = samples(12)
    update, forget, admit, show = np.split(np.hstack([X, 2 * X]) @ w.T + b, 4, 1)
    check(
        cell(x, (x * 2, -x))[0],
        sigmoid(show) * np.tanh(-X * sigmoid(forget) + sigmoid(admit) * np.tanh(update)),
    )


@pytest.mark.parametrize("dims", [(12,), (3, 4)])
def test_gru(dims):
    size, rows = dims[-1], X.reshape(3, *dims)
    cell = lbann.modules.GRU(size) if len(dims) == 1 else lbann.modules.ChannelwiseGRU(*dims)
    w, b, v, c = (
        fix(one, 3 * size, *shape)
        for one, shape in zip(cell.weights, [[size], []] * 2, strict=True)
    )
    new, old = np.split(rows @ w.T + b, 3, -1), np.split(-rows @ v.T + c, 3, -1)
    update = sigmoid(new[1] + old[1])
    x = samples(*dims)
    check(
        cell(x, -x)[0],
        (1 - update) * np.tanh(new[2] + sigmoid(new[0] + old[0]) * old[2]) - update * rows,
    )


@pytest.mark.parametrize("mask_shape", [(3, 3), (2, 3, 3)])
def test_attention(mask_shape):
    module = lbann.modules.MultiheadAttention(4, 2, self_attention=True)
    w, b = fix(module.qkv_weights[0], 12, 4), fix(module.qkv_weights[1], 12)
    out = fix(module.output_weights[0], 4, 4)
    mask = RANDOM.normal(size=mask_shape)
    q, k, v = (
        part.reshape(3, 3, 2, 2).swapaxes(1, 2)
        for part in np.split(X.reshape(3, 3, 4) @ w.T + b, 3, -1)
    )
    scores = np.exp(q @ k.mT / np.sqrt(2) + mask)
    mixed = (scores / scores.sum(-1, keepdims=True) @ v).swapaxes(1, 2).reshape(3, 3, 4)
    x = samples(3, 4)
    fixed = lbann.Weights(lbann.ValueInitializer(values=mask))
    check(module(x, x, x, lbann.WeightsLayer(weights=fixed, dims=mask_shape)), mixed @ out.T)


def test_graph_convolution():
    module = lbann.modules.GCNConv(4, 2, 3)
    rows = np.maximum(X.reshape(3, 3, 4) @ fix(module.nn.weights[0], 2, 4).T, 0)
    sources, targets = (
        lbann.WeightsLayer(weights=lbann.Weights(lbann.ValueInitializer(values=ends)), dims=3)
        for ends in ([0, 0, 2], [1, 2, 0])
    )
    check(
        module(samples(3, 4), sources, targets),
        np.stack([rows[:, 1] + rows[:, 2], 0 * rows[:, 0], rows[:, 0]], 1),
    )


@pytest.mark.parametrize(
    ("name", "dims"), [("LeNet", (1, 28, 28)), ("AlexNet", (3, 67, 67)), ("ResNet18", (3, 32, 32))]
)
def test_networks_give_probabilities(name, dims):
    found = lbann.evaluate(
        getattr(lbann.models, name)(7)(samples(*dims)), RANDOM.normal(size=(2, *dims))
    )
    assert found.shape == (2, 7)
    np.testing.assert_allclose(found.sum(1), 1, 1e-5)


def test_the_transformers_decoder_does_not_see_ahead():
    x = samples(3, 4)
    source = lbann.Constant(value=1, num_neurons=(2, 4))
    y = lbann.models.Transformer(4, 2, 1, 2)(source, 2, x, 3)
    first, second = lbann.evaluate(y, [X[0], [*X[0, :8], *X[1, 8:]]], y.name)
    np.testing.assert_allclose(first[:2], second[:2], atol=1e-6)
    assert np.abs(first[2] - second[2]).max() > 0.01


def test_what_is_missing_names_its_remedy():
    with pytest.raises(AttributeError, match="from_torch"):
        lbann.models.RoBERTa()
