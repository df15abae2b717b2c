"""LBANN's graph convolutions, against NumPy with an adjacency matrix."""

import numpy as np
import pytest
from lbann_checks import RANDOM, X, check, fix, samples, sigmoid

import tilewise.lbann as lbann
from tilewise.lbann.modules import ChannelwiseFullyConnectedModule, graph
from tilewise.nn import constant

NODES = X.reshape(3, 3, 4)
# The last edge is padding.
SOURCES, TARGETS = [0, 0, 2, -1], [1, 2, 0, -1]
ADJACENCY = np.array([[0, 1, 1], [0, 0, 0], [1, 0, 0]])


def applied(module):
    return module(samples(3, 4), constant(SOURCES), constant(TARGETS))


def transformed(module, x, size=2):
    return x @ fix(module.weights[0], size, x.shape[-1]).T


def test_gcn():
    module = graph.GCNConv(4, 2, 3)
    expected = ADJACENCY @ transformed(module.nn, NODES).clip(0)
    check(applied(module), expected)


def test_graph_conv():
    module = graph.GraphConv(4, 2, 3, activation=None)
    expected = transformed(module.id_nn, NODES) + ADJACENCY @ transformed(module.nn, NODES)
    check(applied(module), expected)


def test_gin():
    linear = ChannelwiseFullyConnectedModule(2)
    expected = np.tanh(transformed(linear, 1.5 * NODES + ADJACENCY @ NODES)).clip(0)
    check(applied(graph.GINConv([linear, lbann.Tanh], 4, 2, 3, 4, eps=0.5)), expected)


def test_gated_graph_conv():
    module = graph.GatedGraphConv(4, 5, 3, num_layers=2)
    w, b, v, c = (
        fix(one, 15, *shape) for one, shape in zip(module.rnn.weights, [[5], []] * 2, strict=True)
    )
    state = np.pad(NODES, [(0, 0), (0, 0), (0, 1)])
    for step in module.nns:
        new = np.split(ADJACENCY @ transformed(step, state, 5) @ w.T + b, 3, -1)
        old = np.split(state @ v.T + c, 3, -1)
        update = sigmoid(new[1] + old[1])
        state = (1 - update) * np.tanh(new[2] + sigmoid(new[0] + old[0]) * old[2]) + update * state
    check(applied(module), state)
    with pytest.raises(ValueError, match="cannot narrow"):
        graph.GatedGraphConv(4, 2, 3)


@pytest.mark.parametrize("is_dense", [False, True])
def test_edge_conditioned_convolution(is_dense):
    linear, x = ChannelwiseFullyConnectedModule(8), samples(3, 4)
    edges = RANDOM.normal(size=(3, 3, 5))
    matrices = transformed(linear, edges, 8).reshape(3, 3, 4, 2)
    if is_dense:
        module = graph.DenseNNConv([linear], 3, 4, 2)
        neighbours = graph.GraphExpand(x, constant([0, 1, 2] * 3))
        inputs = (constant(edges.reshape(9, 5)), neighbours, constant(ADJACENCY))
    else:
        module = graph.NNConv([linear], 3, 4, 4, 2, 5)
        neighbours = graph.GraphExpand(x, constant(TARGETS))
        inputs = (neighbours, constant(edges[SOURCES, TARGETS]), constant(SOURCES))
    messages = np.einsum("ij,bjf,ijfg->big", ADJACENCY, NODES, matrices)
    expected = transformed(module.node_nn, NODES).clip(0) + messages
    check(module(x, *inputs), expected)


@pytest.mark.parametrize("kind", [graph.DenseGCNConv, graph.DenseGraphConv])
def test_dense_convolutions(kind):
    module = kind(4, 2)
    expected = ADJACENCY @ transformed(module.nn, NODES)
    if kind is graph.DenseGraphConv:
        expected += transformed(module.id_nn, NODES)
    check(module(samples(3, 4), constant(ADJACENCY)), expected)
