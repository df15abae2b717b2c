"""Training steps of recurrent, indexing and spectral layers, beside PyTorch's on equal shapes."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from runs import tilewise

STEPS = 12
# The mini-batch, its numbers' greatest value, and the layers from "x" to "y".
CASES = {
    "gru": (
        (32, 64, 128),
        1,
        "layer { name: 'h' constant { num_neurons: [2, 256] } }"
        "layer { name: 'y' parents: ['x', 'h'] gru { hidden_size: 256 num_layers { value: 2 } } }",
    ),
    "embedding": (
        (64, 256),
        50000,
        "layer { name: 'y' parents: 'x' embedding { num_embeddings: 50000 embedding_dim: 128 } }",
    ),
    "spectral": (
        (2, 16, 64, 64, 64),
        1,
        "layer { name: 'c' parents: 'x' channelwise_scale_bias {} }"
        "layer { name: 'f' parents: 'c' fft { modes: 16 } }"
        "layer { name: 'i' parents: 'f' ifft { dims: 64 } }"
        "layer { name: 'y' parents: 'i' "
        "operator_layer { ops { parameters { "
        "[type.googleapis.com/lbann_data.RealOperator] {} } } } }",
    ),
    "dft_abs": (
        (8, 8, 256, 256),
        1,
        "layer { name: 'c' parents: 'x' channelwise_scale_bias {} }"
        "layer { name: 'y' parents: 'c' dft_abs {} }",
    ),
}
EXPERIMENT = """
trainer {{ mini_batch_size: {batch} }}
optimizer {{ sgd {{ learn_rate: 1e-15 }} }}
data_reader {{ reader {{
  name: "numpy" role: "train" data_filename: "x.npy" fraction_of_data_to_use: 1
  disable_labels: true disable_responses: true
}} }}
model {{
  num_epochs: {steps}
  objective_function {{ layer_term {{ layer: "loss" }} }}
  layer {{ name: "x" input {{ data_field: "samples" }} }}
  {layers}
  layer {{ name: "loss" parents: "y" l2_norm2 {{}} }}
}}"""


def main(names: list[str]) -> None:
    rival = [os.environ["TILEWISE_PYTORCH"], str(Path(__file__).with_name("layers_in_pytorch.py"))]
    for name in names or CASES:
        shape, greatest, layers = CASES[name]
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            np.save(
                folder / "x.npy", np.random.default_rng(0).uniform(0, greatest, shape).astype("f4")
            )
            text = EXPERIMENT.format(batch=shape[0], steps=STEPS, layers=layers)
            (folder / "experiment.prototext").write_text(text)
            rounds = [
                (
                    float(subprocess.check_output([*rival, name, str(STEPS)], cwd=folder)),
                    tilewise("train", folder, 1, threads=2).step_seconds,
                )
                for _ in range(3)
            ]
        theirs, ours = np.min(rounds, axis=0) * 1e3
        print(f"{name:10} PyTorch {theirs:6.1f} ms, Tilewise {ours:6.1f} ms, {theirs / ours:.2f}x")


if __name__ == "__main__":
    main(sys.argv[1:])
