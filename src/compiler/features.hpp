#pragma once

#include "ir/graph.hpp"

namespace tilewise {

/// Follows the output features of each layer with weights through the nodes after it, and notes
/// their axis in the hints. A `filter` split then stays put until the next such layer.
void trace_features(Graph& graph);

}  // namespace tilewise
