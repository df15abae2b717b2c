#pragma once

#include <string>

#include "ir/graph.hpp"

namespace tilewise {

/// As in "%2: float[4x3] = transpose[1, 0](%1)".
std::string format_node(const Graph& graph, const Node& node);

/// One line for each node, output and update.
std::string format_graph(const Graph& graph);

}  // namespace tilewise
