"""Graph convolution, on a node feature matrix and the edges' source and target indices."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tilewise import initializers, layers
from tilewise.graph import Layer
from tilewise.lbann.modules.base import Activation, ChannelwiseFullyConnectedModule, NamedModule
from tilewise.lbann.refusals import refusing


def GraphExpand(features: Layer, indices: Layer, name: str | None = None) -> Layer:
    """Gathers one node's features for each edge."""
    return layers.Gather(features, indices, axis=0, name=name)


def GraphReduce(
    features: Layer, indices: Layer, dims: Sequence[int], name: str | None = None
) -> Layer:
    """Scatter-adds the edges' features into their nodes."""
    return layers.Scatter(features, indices, dims=dims, axis=0, name=name)


class GCNConv(NamedModule):
    """Each edge's source gets the transformed features of its target."""

    def __init__(
        self,
        input_channels: int,
        output_channels: int,
        num_nodes: int,
        bias: bool = True,
        activation: Activation = layers.Relu,
        name: str | None = None,
        parallel_strategy: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__("GCN_", name)
        self.dims = (num_nodes, output_channels)
        bound = math.sqrt(6 / (input_channels + output_channels))
        matrix = self._filled(
            (), {"weights": initializers.UniformInitializer(min=-bound, max=bound)}
        )
        self.nn = ChannelwiseFullyConnectedModule(
            output_channels,
            bias,
            matrix,
            activation,
            name=f"{self.name}_FC_layer",
            parallel_strategy=parallel_strategy,
        )

    def forward(
        self, node_feature_mat: Layer, source_indices: Layer, target_indices: Layer
    ) -> Layer:
        return GraphReduce(
            GraphExpand(self.nn(node_feature_mat), target_indices), source_indices, self.dims
        )


_OTHERS = (
    "GraphConv",
    "GINConv",
    "GatedGraphConv",
    "NNConv",
    "DenseGCNConv",
    "DenseGraphConv",
    "DenseNNConv",
)
__getattr__ = refusing(__name__, dict.fromkeys(_OTHERS, "GraphExpand and GraphReduce to build it"))
