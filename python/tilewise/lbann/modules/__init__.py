"""Reusable groups of layers. All calls of one module share its weights."""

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
    Gelu_approx,
    PeriodicPadding2D,
    PeriodicPadding3D,
    Permute,
    Silu,
)
from tilewise.lbann.modules.graph import (
    DenseGCNConv,
    DenseGraphConv,
    DenseNNConv,
    GatedGraphConv,
    GCNConv,
    GINConv,
    GraphConv,
    GraphExpand,
    GraphReduce,
    NNConv,
)
from tilewise.lbann.modules.pytorch import PytorchLayerNorm, PytorchLinear, PytorchMatmul
from tilewise.lbann.modules.rnn import GRU, ChannelwiseGRU, LSTMCell
from tilewise.lbann.modules.transformer import MultiheadAttention

__all__ = [
    "GRU",
    "ChannelwiseFullyConnectedModule",
    "ChannelwiseGRU",
    "Convolution2dModule",
    "Convolution3dModule",
    "ConvolutionModule",
    "Cumsum",
    "DenseGCNConv",
    "DenseGraphConv",
    "DenseNNConv",
    "FullyConnectedModule",
    "GCNConv",
    "GINConv",
    "GatedGraphConv",
    "Gelu",
    "Gelu_approx",
    "GraphConv",
    "GraphExpand",
    "GraphReduce",
    "LSTMCell",
    "Module",
    "MultiheadAttention",
    "NNConv",
    "PeriodicPadding2D",
    "PeriodicPadding3D",
    "Permute",
    "PytorchLayerNorm",
    "PytorchLinear",
    "PytorchMatmul",
    "Silu",
]
