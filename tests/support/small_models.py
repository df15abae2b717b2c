"""Models and data for the tests of the Python package."""

import numpy as np

import tilewise as tw
from tilewise import layers, nn

RANDOM = np.random.default_rng(3)
X = RANDOM.normal(size=(10, 2, 6, 6)).astype(np.float32)
CLASSES = RANDOM.integers(3, size=10)
QUIET = {"progress": False}
# For a script that uses this module.
START = "import sys, numpy as np, tilewise as tw\nfrom small_models import *\n"


def classifier(**settings):
    """It has statistics and random numbers."""
    x = layers.Relu(nn.batch_norm(nn.conv(nn.samples(), 4, bias=False)))
    return tw.Model(nn.linear(nn.dropout(x, 0.2), 3), X.shape[1:], batch_size=4, **settings)


def fit(model, x=X, y=CLASSES, **settings):
    return model.fit(x, y, **QUIET | {"loss": "cross_entropy"} | settings)


def echo(shape, **settings):
    """Its output is its input."""
    return tw.Model(layers.Identity(nn.samples()), shape, dtype=np.float64, **settings)


def assert_same_weights(first, second, tolerance=0):
    expected = second.state_dict()
    assert first.state_dict().keys() == expected.keys()
    for name, values in first.state_dict().items():
        np.testing.assert_allclose(values, expected[name], tolerance, tolerance, err_msg=name)
