#pragma once

#include "ir/graph.hpp"

namespace tilewise {

/// Moves each view to just before its first reader, so that looking at a value in another shape
/// does not count as needing it.
void sink_views(Graph& graph);

}  // namespace tilewise
