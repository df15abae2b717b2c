"""Prints the experiment of a 3-D U-Net on generated volumes: unet3d.py SIDE [STEPS]."""

import sys

import networks


def experiment(side: int, steps: int = 2) -> str:
    reader = {
        "name": "synthetic",
        "num_samples": steps,
        "num_labels": 1,
        "synth_dimensions": f"1 {side} {side} {side}",
    }
    return networks.unet3d(side, steps, copies_input=True).experiment(reader, False)


if __name__ == "__main__":
    print(experiment(*map(int, sys.argv[1:])))
