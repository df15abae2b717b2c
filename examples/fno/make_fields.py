"""Writes train.npz and test.npz: random fields, and the same after they have drifted and spread."""

import numpy as np
from numpy.typing import NDArray

SIDE = 32
DOWN, ACROSS = np.meshgrid(*[np.fft.fftfreq(SIDE, 1 / SIDE)] * 2, indexing="ij")
SQUARES = DOWN**2 + ACROSS**2


def filtered(fields: NDArray[np.float64], gains: NDArray[np.complex128]) -> NDArray[np.float64]:
    return np.fft.ifft2(np.fft.fft2(fields) * gains).real


random = np.random.default_rng(0)
for name, count in [("train", 256), ("test", 32)]:
    before = filtered(random.normal(size=(count, 1, SIDE, SIDE)), 8 * np.exp(-SQUARES / 12))
    # A quarter of the way down and an eighth across, which no local filter could follow.
    after = filtered(before, np.exp(-SQUARES / 40 - 2j * np.pi * (DOWN / 4 + ACROSS / 8)))
    np.savez(f"{name}.npz", data=before.astype(np.float32), responses=after.astype(np.float32))
