#pragma once

#include "ir/graph.hpp"

namespace tilewise {

/// Removes composites' markers, needless conversions of masks, reshapes of reshapes and of inputs,
/// and dead nodes.
void simplify(Graph& graph);

/// Dead code elimination alone, which also suits a fused graph.
void remove_dead_nodes(Graph& graph);

}  // namespace tilewise
