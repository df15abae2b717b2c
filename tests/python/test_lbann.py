"""LBANN's front end: classes and modules."""

import math
import re

import numpy as np
import pytest
from driver import ROOT
from google.protobuf import text_format
from lbann_checks import RANDOM, X, check, fix, normalized, samples, sigmoid

import tilewise.lbann as lbann
from tilewise.schema import as_text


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
    assert model.export_proto().layer[0].input.data_field == "samples"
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
    check(lbann.modules.Gelu(x), rows * (1 + np.vectorize(math.erf)(rows / 2**0.5)) / 2)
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
        cell(x, [-x] if len(dims) == 1 else -x)[0],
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


def test_layers_come_depth_first_from_the_last_child():
    x, y = lbann.Input(name="x"), lbann.Input(name="y")
    ends = [lbann.Relu(lbann.Relu(x, name=f"{side}1"), name=f"{side}2") for side in "ab"]
    lbann.Sum(*ends, y, y, name="sum")
    order = [layer.name for layer in lbann.traverse_layer_graph([x, y])]
    assert order == ["x", "b1", "b2", "a1", "a2", "y", "sum"]


def test_pytorchs_operations():
    x, shape = samples(2, 1, 2, 3), (2, 1, 2, 3)
    blocks = X.reshape(3, *shape)
    product = lbann.modules.PytorchMatmul(x, shape, x, (2, 1, 3, 2))
    check(product, blocks @ X.reshape(3, 2, 1, 3, 2))
    weights, pair = lbann.Weights(), lbann.Weights()
    w, (scale, bias) = fix(weights, 5, 3), fix(pair, 3, 2).T
    y, dims = lbann.modules.PytorchLinear(x, shape, 5, weights, return_dims=True)
    assert dims == (2, 1, 2, 5)
    check(y, blocks @ w.T)
    check(lbann.modules.PytorchLayerNorm(x, 1e-5, shape, pair), normalized(blocks) * scale + bias)


def test_spectra():
    images = X.reshape(3, 2, 2, 3)
    check(lbann.contrib.modules.FFTShift()(samples(12), (2, 2, 3)), np.fft.fftshift(images, (2, 3)))
    # The middle column is 0.5 from the centre, and the others are 1.1 from it.
    means = [images[..., 1].mean(2), images[..., ::2].mean((2, 3)), np.zeros((3, 2))]
    for count in (1, 3):
        profile = lbann.contrib.modules.RadialProfile()(samples(12), (2, 2, 3), count)
        check(profile, np.stack(means[:count], 2))


def test_a_strategy_selects_images():
    kind = lbann.CategoricalAccuracyStrategy
    strategy = kind(accuracy_layer_name="top", match_type=kind.MatchType.ALL)
    message = lbann.CallbackSummarizeImages(selection_strategy=strategy).export_proto()
    assert "match_type: ALL" in as_text(message.summarize_images.selection_strategy)
    tracking = lbann.TrackSampleIDsStrategy(input_layer_name="x", num_tracked_images=3)
    assert tracking.export_proto().track_sample_ids.num_tracked_images == 3


def test_a_parallel_strategy_has_every_axis():
    make = lbann.core.util.get_parallel_strategy_args
    strategy = lbann.Relu(parallel_strategy=make(depth_groups=4)).export_proto().parallel_strategy
    assert (strategy.depth_groups, strategy.sample_groups, strategy.filter_groups) == (4, 1, 1)
    with pytest.raises(TypeError, match="no argument 'depth'"):
        make(depth=2)
