#pragma once

#include "ir/graph.hpp"

namespace tilewise {

/// Moves each view to just before its first consumer, so that a view does not count as a use for
/// activation checkpointing.
void sink_views(Graph& graph);

}  // namespace tilewise
