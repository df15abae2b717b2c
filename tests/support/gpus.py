"""What this machine has of CUDA, and a network that needs most of a back end."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from driver import data_layer, experiment, layer, metric, objective, reader

LIBRARIES = Path(shutil.which("tilewise")).resolve().parents[1] / "lib"
EMULATOR = LIBRARIES / "libtilewise_emulator.so"

needs_toolkit = pytest.mark.skipif(
    not (LIBRARIES / "libtilewise_cuda.so").exists(), reason="the build has no CUDA back end"
)


def network(
    model="",
    on=(),
    optimizer="adam { learn_rate: 0.01 beta1: 0.9 beta2: 0.99 eps: 1e-3 }",
    epochs=2,
    norm=True,
):
    """Three steps an epoch, the last one short, and a test. `on` has settings for some layers."""
    dice = np.random.default_rng(3)
    np.save("x.npy", dice.normal(size=(10, 2 * 8 * 6)).astype(np.float32))
    bodies = {
        "image": "reshape { dims: [2, 8, 6] }",
        "conv": "convolution { out_channels: 8 kernel_size: 3 padding: 1 }",
        "norm": "batch_normalization {}" if norm else "identity {}",
        "elu": "elu {}",
        "pool": "pooling { pool_mode: 'average' pool_dims_i: 2 pool_strides_i: 2 }",
        "drop": "dropout { keep_prob: 0.8 }",
        "dense": "fully_connected { num_neurons: 5 has_bias: true }",
        "shares": "softmax {}",
        "loss": "l2_norm2 {}",
    }
    text = data_layer()
    for parent, (name, body) in zip(["x", *bodies], bodies.items(), strict=False):
        text += layer(name, parent, f"{dict(on).get(name, '')} {body}")
    readers = reader().replace("fraction", "shuffle: true fraction") + reader(role="test")
    return experiment(
        text + objective("loss") + metric("loss") + model, readers, optimizer, epochs=epochs
    )
