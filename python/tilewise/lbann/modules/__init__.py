"""Reusable groups of layers. All calls of one module share its weights."""

from tilewise.lbann.modules.attention import MultiheadAttention
from tilewise.lbann.modules.base import (
    ChannelwiseFullyConnectedModule,
    Convolution2dModule,
    Convolution3dModule,
    ConvolutionModule,
    FullyConnectedModule,
    Module,
)
from tilewise.lbann.modules.functions import (
    Cumsum,
    Gelu,
    PeriodicPadding2D,
    PeriodicPadding3D,
    Permute,
    Silu,
)
from tilewise.lbann.modules.graph import GCNConv, GraphExpand, GraphReduce
from tilewise.lbann.modules.rnn import GRU, ChannelwiseGRU, LSTMCell

__all__ = [
    "GRU",
    "ChannelwiseFullyConnectedModule",
    "ChannelwiseGRU",
    "Convolution2dModule",
    "Convolution3dModule",
    "ConvolutionModule",
    "Cumsum",
    "FullyConnectedModule",
    "GCNConv",
    "Gelu",
    "GraphExpand",
    "GraphReduce",
    "LSTMCell",
    "Module",
    "MultiheadAttention",
    "PeriodicPadding2D",
    "PeriodicPadding3D",
    "Permute",
    "Silu",
]
