"""Graph convolutions on a matrix with a row for each node.

An edge carries a message from its target to its source. An index of -1 pads the list of edges.
The dense convolutions take an adjacency matrix instead.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilewise import initializers, layers
from tilewise.graph import Layer
from tilewise.lbann.modules.base import Activation, ChannelwiseFullyConnectedModule, NamedModule
from tilewise.lbann.modules.rnn import ChannelwiseGRU
from tilewise.settings import Initializer

# Modules, or classes of layer, to apply in turn.
type Chain = Sequence[Callable[[Layer], Layer]]


def GraphExpand(features: Layer, indices: Layer, name: str | None = None) -> Layer:
    """Gathers one node's features for each edge."""
    return layers.Gather(features, indices, axis=0, name=name)


def GraphReduce(
    features: Layer, indices: Layer, dims: Sequence[int], name: str | None = None
) -> Layer:
    """Scatter-adds the edges' features into their nodes."""
    return layers.Scatter(features, indices, dims=dims, axis=0, name=name)


def _sum_neighbours(x: Layer, sources: Layer, targets: Layer, dims: Sequence[int]) -> Layer:
    return GraphReduce(GraphExpand(x, targets), sources, dims)


def _through(chain: Chain, x: Layer) -> Layer:
    for step in chain:
        x = step(x)
    return x


def _glorot(inputs: int, outputs: int) -> Initializer:
    bound = math.sqrt(6 / (inputs + outputs))
    return initializers.UniformInitializer(min=-bound, max=bound)


class GCNConv(NamedModule):
    """Each edge's source gets the transformed features of its target."""

    stem = "GCN_"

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
        super().__init__(self.stem, name)
        self.dims = (num_nodes, output_channels)
        matrix = self._filled((), {"weights": _glorot(input_channels, output_channels)})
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
        return _sum_neighbours(self.nn(node_feature_mat), source_indices, target_indices, self.dims)


class GraphConv(GCNConv):
    """`GCNConv`, plus a transform of each node's own features (Morris et al., 2019)."""

    stem = "Graph_"

    def __init__(
        self,
        input_channels: int,
        output_channels: int,
        num_nodes: int,
        bias: bool = True,
        activation: Activation = layers.Relu,
        name: str | None = None,
    ) -> None:
        super().__init__(input_channels, output_channels, num_nodes, bias, activation, name)
        matrix = self._filled((), {"ID_weights": _glorot(input_channels, output_channels)})
        self.id_nn = ChannelwiseFullyConnectedModule(
            output_channels, False, matrix, activation, name=f"{self.name}_ID_FC_layer"
        )

    def forward(
        self, node_feature_mat: Layer, source_indices: Layer, target_indices: Layer
    ) -> Layer:
        messages = super().forward(node_feature_mat, source_indices, target_indices)
        return self.id_nn.forward(node_feature_mat) + messages


class GINConv(NamedModule):
    """The graph isomorphism network of Xu et al. (2019)."""

    def __init__(
        self,
        sequential_nn: Chain,
        input_channels: int,
        output_channels: int,
        num_nodes: int,
        num_edges: int | None = None,
        eps: float = 1e-6,
        name: str | None = None,
    ) -> None:
        super().__init__("GIN_", name)
        self.nn, self.eps, self.dims = sequential_nn, eps, (num_nodes, input_channels)

    def forward(
        self,
        node_feature_mat: Layer,
        source_indices: Layer,
        target_indices: Layer,
        activation: Callable[[Layer], Layer] | None = layers.Relu,
    ) -> Layer:
        messages = _sum_neighbours(node_feature_mat, source_indices, target_indices, self.dims)
        y = _through(self.nn, node_feature_mat * (1 + self.eps) + messages)
        return activation(y) if activation else y


class GatedGraphConv(NamedModule):
    """`num_layers` steps of one GRU on the summed messages (Li et al., 2016)."""

    def __init__(
        self,
        input_channels: int,
        output_channels: int,
        num_nodes: int,
        num_layers: int = 1,
        name: str | None = None,
    ) -> None:
        super().__init__("GatedGraphConv_", name)
        if input_channels > output_channels:
            raise ValueError(
                f"GatedGraphConv cannot narrow {input_channels} features to {output_channels}."
            )
        self.dims, self.padding = (num_nodes, output_channels), output_channels - input_channels
        self.rnn = ChannelwiseGRU(num_nodes, output_channels, name=f"{self.name}_gru")
        bound = output_channels**-0.5
        start = initializers.UniformInitializer(min=-bound, max=bound)
        self.nns = [
            ChannelwiseFullyConnectedModule(
                output_channels,
                weights=self._filled((), {f"nn_{step}_matrix": start}),
                name=f"{self.name}_nn_{step}",
            )
            for step in range(num_layers)
        ]

    def forward(
        self, node_feature_mat: Layer, source_indices: Layer, target_indices: Layer
    ) -> Layer:
        x = node_feature_mat
        if self.padding:
            zeros = layers.Constant(value=0, num_neurons=(self.dims[0], self.padding))
            x = layers.Concatenation(x, zeros, axis=1)
        for transform in self.nns:
            messages = _sum_neighbours(transform(x), source_indices, target_indices, self.dims)
            x, _ = self.rnn(messages, x)
        return x


class _EdgeConditioned(NamedModule):
    """Gilmer et al. (2017): `sequential_nn` turns an edge's features into its message's matrix."""

    def __init__(
        self,
        sequential_nn: Chain,
        num_nodes: int,
        input_channels: int,
        output_channels: int,
        activation: Activation = layers.Relu,
        name: str | None = None,
    ) -> None:
        super().__init__(f"{type(self).__name__}_", name)
        self.edge_nn, self.num_nodes = sequential_nn, num_nodes
        self.input_channels, self.output_channels = input_channels, output_channels
        self.node_nn = ChannelwiseFullyConnectedModule(
            output_channels, activation=activation, name=f"{self.name}_node_weights"
        )

    def _messages(self, neighbours: Layer, edges: Layer) -> Layer:
        """A row for each edge."""
        inputs, outputs = self.input_channels, self.output_channels
        matrices = layers.Reshape(_through(self.edge_nn, edges), dims=(-1, inputs, outputs))
        rows = layers.MatMul(layers.Reshape(neighbours, dims=(-1, 1, inputs)), matrices)
        return layers.Reshape(rows, dims=(-1, outputs))


class NNConv(_EdgeConditioned):
    def __init__(
        self,
        sequential_nn: Chain,
        num_nodes: int,
        num_edges: int,
        input_channels: int,
        output_channels: int,
        edge_input_channels: int | None = None,
        activation: Activation = layers.Relu,
        name: str | None = None,
        parallel_strategy: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(
            sequential_nn, num_nodes, input_channels, output_channels, activation, name
        )
        self.node_nn.options["parallel_strategy"] = parallel_strategy

    def forward(
        self,
        node_features: Layer,
        neighbor_features: Layer,
        edge_features: Layer,
        edge_index: Layer,
    ) -> Layer:
        """For each edge: the features of its target, its own features, and its source."""
        messages = self._messages(neighbor_features, edge_features)
        dims = (self.num_nodes, self.output_channels)
        return self.node_nn.forward(node_features) + GraphReduce(messages, edge_index, dims)


class DenseNNConv(_EdgeConditioned):
    def forward(
        self,
        node_features_mat: Layer,
        edge_features_tensor: Layer,
        node_features_tensor: Layer,
        adjacency_tensor: Layer,
    ) -> Layer:
        """The last three have entries for every pair of nodes."""
        nodes = self.num_nodes
        messages = self._messages(node_features_tensor, edge_features_tensor)
        sums = layers.MatMul(
            layers.Reshape(adjacency_tensor, dims=(nodes, 1, nodes)),
            layers.Reshape(messages, dims=(nodes, nodes, -1)),
        )
        return self.node_nn.forward(node_features_mat) + layers.Reshape(sums, dims=(nodes, -1))


class DenseGCNConv(NamedModule):
    """A X W."""

    def __init__(self, input_channels: int, output_channels: int, name: str | None = None) -> None:
        super().__init__(f"{type(self).__name__}_", name)
        self.nn = self._transform("message", input_channels, output_channels)

    def _transform(self, part: str, inputs: int, outputs: int) -> ChannelwiseFullyConnectedModule:
        matrix = self._filled((), {f"{part}_matrix": _glorot(inputs, outputs)})
        return ChannelwiseFullyConnectedModule(outputs, weights=matrix, name=f"{self.name}_{part}")

    def forward(self, X: Layer, A: Layer) -> Layer:
        return layers.MatMul(A, self.nn(X))


class DenseGraphConv(DenseGCNConv):
    """X V + A X W."""

    def __init__(self, input_channels: int, output_channels: int, name: str | None = None) -> None:
        super().__init__(input_channels, output_channels, name)
        self.id_nn = self._transform("own", input_channels, output_channels)

    def forward(self, X: Layer, A: Layer) -> Layer:
        return self.id_nn.forward(X) + super().forward(X, A)
