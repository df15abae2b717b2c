#pragma once

#include "ir/graph.hpp"

namespace tilewise {

/// Propagates the output-feature axis of each layer with weights through the nodes after it, as a
/// sharding hint. A `filter` split then needs no resharding until the next such layer.
void trace_features(Graph& graph);

}  // namespace tilewise
