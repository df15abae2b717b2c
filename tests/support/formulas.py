"""Runs single layers on given tensors."""

import itertools
from pathlib import Path

import numpy as np
from driver import data_layer, experiment, layer, operator, stored_weights, train

DOUBLE = "datatype: DOUBLE"
COMPLEX = "datatype: COMPLEX_DOUBLE"


def fed(inputs):
    """The layers t0, t1 and so on, which give these batches in double."""
    parts = [part for t in inputs for part in ([t.real, t.imag] if np.iscomplexobj(t) else [t])]
    parts = parts or [np.zeros((1, 1))]
    np.save("x.npy", np.hstack([t.reshape(len(t), -1) for t in parts]).astype(float))
    points = [0, *itertools.accumulate(t[0].size for t in parts)]
    model = data_layer(settings=DOUBLE)
    model += layer("parts", "x", f"{DOUBLE} slice {{ slice_points: {points} }}")
    for i, tensor in enumerate(inputs):
        shaped = f"{DOUBLE} reshape {{ dims: {list(tensor.shape[1:])} }}"
        if np.iscomplexobj(tensor):
            model += layer(f"re{i}", "parts", shaped) + layer(f"im{i}", "parts", shaped)
            model += layer(f"t{i}", f"re{i} im{i}", f"{DOUBLE} {operator('Complex')}")
        else:
            model += layer(f"t{i}", "parts", shaped)
    return model


def dumped(name="y", moment="training.epoch.0.step.0"):
    return np.load(Path("trainer0/model0", f"sgd.{moment}_{name}_output0.npy"))


def dump(layers="y"):
    return f"callback {{ dump_outputs {{ layers: '{layers}' format: 'npy' }} }}\n"


def output_of(body, inputs, weights=(), flags=(), ranks=1, before=""):
    """The whole output of a layer, by default in double. `before` has further layers."""
    model = fed(inputs) + before
    for i, values in enumerate(weights):
        text = stored_weights(f"w{i}", values)
        model += text.replace(DOUBLE, COMPLEX) if np.iscomplexobj(values) else text
    parents = "" if "parents" in body else " ".join(f"t{i}" for i in range(len(inputs)))
    used = [f"w{i}" for i in range(len(weights))]
    model += layer(
        "y",
        parents,
        f"{'' if 'datatype:' in body.split('{')[0] else DOUBLE} weights: {used} {body}",
    )
    train(experiment(model + dump(), batch=len(inputs[0])), "--threads=1", *flags, ranks=ranks)
    return dumped()


def check(body, inputs, expected, weights=(), flags=(), ranks=1, before=""):
    expected = np.asarray(expected)
    if np.iscomplexobj(expected):
        expected = np.stack([expected.real, expected.imag], -1)
    if not inputs:  # The data still sets the size of the batch.
        inputs, body = [np.zeros((len(expected), 1))], f"parents: [] {body}"
    actual = output_of(body, inputs, weights, flags, ranks, before)
    assert actual.shape == expected.shape
    scale = max(1, np.abs(np.nan_to_num(expected.astype(float))).max())
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-13 * scale)
