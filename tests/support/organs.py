"""A small U-Net on a folder of volumes, with every kind of state that a run has."""

import json
from pathlib import Path

import numpy as np
from driver import data_layer, experiment, layer, metric, objective
from samples import files_reader, transforms

ADAM = "adam { learn_rate: 0.01 beta1: 0.9 beta2: 0.99 eps: 1e-4 }"
AUGMENTED = [
    "sample_normalize {}",
    "crop_or_pad { size: [8, 8, 8] random: true }",
    "random_flip {}",
]


def organs(extra="", steps=AUGMENTED, epochs=3):
    """Writes the data and the experiment, which has 3 steps in each epoch."""
    random = np.random.default_rng(0)
    Path("data").mkdir(exist_ok=True)
    for i in range(8):
        mask = random.integers(0, 3, (10, 8, 12))
        np.save(f"data/{i}_mask.npy", mask.astype("u1"))
        np.save(f"data/{i}.npy", (mask + random.normal(size=mask.shape)).astype("f4"))
    files = "data_filedir: 'data' data_filename: '*.npy' label_filename: '*_mask.npy' num_labels: 3"
    readers = files_reader(
        "volumes", f"{files} shuffle: true validation_fraction: 0.375 {transforms(*steps)}"
    )
    rows = [
        ("first", "x", "convolution { out_channels: 4 kernel_size: 3 padding: 1 has_bias {} }"),
        ("norm", "first", "batch_normalization {}"),
        ("skip", "norm", "elu {}"),
        ("down", "skip", "convolution { out_channels: 6 kernel_size: 3 stride: 2 padding: 1 }"),
        ("thinned", "down", "dropout { keep_prob: 0.8 }"),
        ("up", "thinned", "deconvolution { out_channels: 4 kernel_size: 2 stride: 2 }"),
        ("both", "skip up", "concatenation {}"),
        ("logits", "both", "convolution { out_channels: 3 kernel_size: 3 padding: 1 }"),
        ("loss", "logits y", "cross_entropy { use_labels: true from_logits: true mean: true }"),
    ]
    model = data_layer() + data_layer("y", "labels") + objective("loss") + metric("loss") + extra
    text = experiment(model + "".join(layer(*row) for row in rows), readers, ADAM, 2, epochs)
    Path("net.prototext").write_text(text)
    return text


def steps_in(folder):
    return sorted(int(path.name[5:]) for path in Path(folder).glob("step-" + "[0-9]" * 8))


def stored(folder, step=None):
    """The arrays and scalars of a checkpoint, read as the manual says."""
    path = Path(folder, f"step-{step or steps_in(folder)[-1]:08}")
    manifest = json.loads((path / "manifest.json").read_text())
    arrays = {name: np.load(path / file) for name, file in manifest["arrays"].items()}
    return arrays | manifest["scalars"]


def assert_same_state(found, expected, tolerance=0):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, tolerance, tolerance, err_msg=name)
