"""Compares layers of LBANN's front end with NumPy, on three samples of 12 numbers."""

import numpy as np

import tilewise.lbann as lbann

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


def normalized(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
