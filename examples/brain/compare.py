"""Prints a predicted brain mask's Dice score, and draws its slices: compare.py PREDICTION."""

import sys
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from PIL import Image

FOLDER = Path("/usr/share/mricron/templates")


def voxels(path: Path) -> np.ndarray:
    image: Any = nibabel.load(path)
    return np.asarray(image.dataobj)


def draw(colours: np.ndarray, path: str) -> None:
    """One slice across each axis, side by side."""
    slices = [np.rot90(colours.take(colours.shape[axis] * 4 // 9, axis)) for axis in range(3)]
    height = max(map(len, slices))
    row = np.hstack([np.pad(one, [(height - len(one), 0), (0, 0), (0, 0)]) for one in slices])
    Image.fromarray((255 * row.astype(float).clip(0, 1)).astype(np.uint8)).save(path)


def main(prediction: Path) -> None:
    scan = voxels(FOLDER / "ch2.nii.gz")
    mask = voxels(FOLDER / "ch2bet.nii.gz") != 0
    found = voxels(prediction) != 0
    print(f"Dice {2 * (found & mask).sum() / (found.sum() + mask.sum()):.4f}")

    colours = np.repeat(scan[..., None] / np.float32(scan.max()), 3, -1)
    colours[found & mask] *= (0.6, 1.5, 0.6)
    colours[found & ~mask] = (1, 0.2, 0.2)
    colours[~found & mask] = (0.2, 0.5, 1)
    draw(colours, "overlay.png")
    draw(np.repeat(found[..., None], 3, -1), "predicted.png")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
