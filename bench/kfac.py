"""The steps that K-FAC and SGD take to a loss on Fashion-MNIST, each over a grid of settings."""

import itertools
import tempfile
from pathlib import Path

import numpy as np

from runs import tilewise

LOSS = 0.35
WINDOW = 20
STEPS = 1500
EXPERIMENT = """
trainer {{
  mini_batch_size: 256 random_seed: {seed}
  training_algorithm {{ parameters {{ [type.googleapis.com/lbann_data.{algorithm} }} }}
}}
optimizer {{ sgd {{ learn_rate: {rate} momentum: {momentum} }} }}
data_reader {{ reader {{
  name: "mnist" role: "train" shuffle: true fraction_of_data_to_use: 1
  data_filedir: "/usr/share/datasets/fashion-mnist"
  data_filename: "train-images-idx3-ubyte.gz" label_filename: "train-labels-idx1-ubyte.gz"
  transforms {{ scale {{ scale: 0.00392157 }} }}
}} }}
model {{
  objective_function {{ layer_term {{ layer: "loss" }} }}
  layer {{ name: "x" input {{ data_field: "samples" }} }}
  layer {{ name: "y" input {{ data_field: "labels" }} }}
  layer {{ name: "a" parents: "x" fully_connected {{ num_neurons: 128 has_bias: true }} }}
  layer {{ name: "b" parents: "a" relu {{}} }}
  layer {{ name: "c" parents: "b" fully_connected {{ num_neurons: 10 has_bias: true }} }}
  layer {{ name: "loss" parents: ["c", "y"] cross_entropy {{ from_logits: true }} }}
}}"""
LOOP = f"stopping_criteria {{ max_batches: {STEPS} }}"
SGD = f"SGD] {{ {LOOP} }}"
KFAC = f"KFAC] {{ sgd {{ {LOOP} }} update_intervals: '10' }}"
GRIDS = {
    "SGD": (SGD, [0.01, 0.02, 0.05, 0.1, 0.2, 0.4], [0, 0.8, 0.9, 0.95]),
    "K-FAC": (KFAC, [0.003, 0.01, 0.03], [0.8, 0.9, 0.95]),
}


def effort(algorithm: str, rate: float, momentum: float, seed: int = 1) -> tuple[float, float]:
    """The steps and seconds until the mean objective of the last few steps is below the loss."""
    with tempfile.TemporaryDirectory() as scratch:
        text = EXPERIMENT.format(algorithm=algorithm, rate=rate, momentum=momentum, seed=seed)
        Path(scratch, "experiment.prototext").write_text(text)
        outcome = tilewise("train", Path(scratch), 1, threads=2)
    below = np.flatnonzero(
        np.convolve(outcome.objectives, np.ones(WINDOW), "valid") < LOSS * WINDOW
    )
    if len(below) == 0:
        return np.inf, np.inf
    steps = below[0] + WINDOW
    return steps, sum(step["seconds"] for step in outcome.report["steps"][:steps])


def main() -> None:
    for name, (algorithm, rates, momenta) in GRIDS.items():
        steps = {pair: effort(algorithm, *pair)[0] for pair in itertools.product(rates, momenta)}
        rate, momentum = min(steps, key=steps.__getitem__)
        print(name, ", ".join(f"{pair}: {count:g}" for pair, count in steps.items()))
        # Other seeds than the one that chose the settings.
        for seed in (2, 3, 4):
            count, seconds = effort(algorithm, rate, momentum, seed)
            print(
                f"  rate {rate}, momentum {momentum}, seed {seed}: {count:g} steps, {seconds:.2f} s"
            )


if __name__ == "__main__":
    main()
