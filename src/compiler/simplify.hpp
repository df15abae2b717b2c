#pragma once

#include "ir/graph.hpp"

namespace tilewise {

/// Removes composites' markers, reshapes of reshapes and of inputs, and nodes that nothing needs.
void simplify(Graph& graph);

/// Just the last of those, which also suits a fused graph.
void remove_dead_nodes(Graph& graph);

}  // namespace tilewise
