"""Turns mixed precision on."""

from argparse import Namespace
from typing import Any

from tilewise import layers
from tilewise.lbann.experiment import AmpOptions, Model

# Only these layers run in FP16, so that indices, sums and losses keep full precision.
PRODUCTS = (
    layers.Convolution,
    layers.Deconvolution,
    layers.FullyConnected,
    layers.ChannelwiseFullyConnected,
    layers.MatMul,
)


def enable_amp(model: Model, args: Namespace, *scales: Any, **scaling: Any) -> None:
    """Enables mixed precision if `args.amp` is set. The others are `AmpOptions` fields."""
    if args.amp:
        model.amp = AmpOptions(True, *scales, **scaling)
        for layer in model.layers:
            if isinstance(layer, PRODUCTS) and not layer.datatype:
                layer.datatype = "FP16"
