"""Averages an image over shells around its centre."""

from collections.abc import Sequence

import numpy as np

from tilewise import layers, nn
from tilewise.graph import Layer
from tilewise.lbann.modules.base import Module


class RadialProfile(Module):
    """Entry (c, r) is channel c's mean at distances in [r, r + 1), or 0 if nothing is there."""

    def forward(self, image: Layer, dims: Sequence[int], max_r: int) -> Layer:
        channels, *space = dims
        offsets = np.indices(space).reshape(len(space), -1).T - (np.array(space) - 1) / 2
        shells = np.linalg.norm(offsets, axis=1).astype(int)
        sizes = np.bincount(shells, minlength=max_r)[:max_r]
        rows = layers.Reshape(image, dims=(channels, -1))
        # The scatter drops the shells from max_r on.
        sums = layers.Scatter(rows, nn.constant(shells), dims=(channels, max_r), axis=1)
        return sums / nn.constant(np.tile(sizes.clip(1), (channels, 1)))
