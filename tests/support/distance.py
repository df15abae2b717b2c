"""A model whose training is easy to follow in NumPy."""

import numpy as np
from driver import data_layer, layer, objective, stored_weights

X = np.random.default_rng(1).normal(size=(7, 3))
W = np.array([0.5, -1.0, 2.0])


def distance_model(extra="", settings=""):
    """The objective is the mean over samples of sum((x - w)^2)."""
    np.save("x.npy", X)
    double = "datatype: DOUBLE"
    return (
        data_layer(settings=double)
        + stored_weights("w", W)
        + layer("w", "", f"{double} {settings} weights: 'w' weights_layer {{ dims: 3 }}")
        + layer("gap", "x w", f"{double} weighted_sum {{ scaling_factors: [1, -1] }}")
        + layer("loss", "gap", f"{double} l2_norm2 {{}}")
        + (extra if "objective" in extra else extra + objective("loss"))
    )
