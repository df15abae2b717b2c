"""Write train.npz and test.npz: noisy volumes that hold a few balls, and the balls' masks."""

import numpy as np

SIDE = 32


def volumes(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(seed)
    grid = np.indices((SIDE,) * 3).reshape(3, -1).T
    masks = np.zeros((count, len(grid)), dtype=bool)
    for mask in masks:
        for _ in range(4):
            centre, radius = random.uniform(0, SIDE, 3), random.uniform(4, 9)
            mask |= np.linalg.norm(grid - centre, axis=1) < radius
    # The noise is stronger than the signal, so no threshold can find the balls.
    images = masks + random.normal(0, 1.5, masks.shape)
    shape = (count, 1, SIDE, SIDE, SIDE)
    return images.reshape(shape).astype(np.float32), masks.reshape(shape)


if __name__ == "__main__":
    for name, count, seed in [("train", 72, 1), ("test", 8, 2)]:
        images, masks = volumes(count, seed)
        np.savez(f"{name}.npz", data=images, responses=masks)
