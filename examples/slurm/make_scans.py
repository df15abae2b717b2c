"""Write scans/ and masks/: noisy volumes that hold a few balls, and the balls' masks."""

from pathlib import Path

import numpy as np

SIDE, COUNT = 48, 20

random = np.random.default_rng(1)
grid = np.indices((SIDE,) * 3).T
for folder in ("scans", "masks"):
    Path(folder).mkdir(exist_ok=True)
for number in range(COUNT):
    balls = zip(random.uniform(0, SIDE, (5, 3)), random.uniform(6, 13, 5), strict=True)
    mask = np.any([np.linalg.norm(grid - at, axis=-1) < radius for at, radius in balls], axis=0)
    np.save(f"scans/{number:02}.npy", (mask + random.normal(size=mask.shape)).astype(np.float32))
    np.save(f"masks/{number:02}.npy", mask)
