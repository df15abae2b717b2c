"""Centres a spectrum."""

from collections.abc import Sequence

from tilewise import layers, nn
from tilewise.graph import Layer
from tilewise.lbann.modules.base import Module


class FFTShift(Module):
    """NumPy's `fftshift` of each channel. `dims` starts with the channels."""

    def forward(self, x: Layer, dims: Sequence[int]) -> Layer:
        x = layers.Reshape(x, dims=dims)
        for axis, extent in enumerate(dims):
            if axis and extent > 1:
                cut = (extent + 1) // 2
                halves = nn.piece(x, axis, cut, extent), nn.piece(x, axis, 0, cut)
                x = layers.Concatenation(halves, axis=axis)
        return x
