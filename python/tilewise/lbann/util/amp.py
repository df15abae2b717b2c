"""Turns mixed precision on."""

from argparse import Namespace
from typing import Any

from tilewise import layers
from tilewise.lbann.experiment import AmpOptions, Model

# Indices, sums and losses keep their digits in the other layers.
PRODUCTS = (
    layers.Convolution,
    layers.Deconvolution,
    layers.FullyConnected,
    layers.ChannelwiseFullyConnected,
    layers.MatMul,
)


def enable_amp(model: Model, args: Namespace, **scaling: Any) -> None:
    """If `args.amp` is set. `scaling` has the other fields of `AmpOptions`."""
    if args.amp:
        model.amp = AmpOptions(enabled=True, **scaling)
        for layer in model.layers:
            if isinstance(layer, PRODUCTS) and not layer.datatype:
                layer.datatype = "FP16"
