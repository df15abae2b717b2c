#pragma once

#include "compiler/partition.hpp"

namespace tilewise {

/// Drops forward values while the tiles in memory would pass `budget` bytes, and computes them
/// again where they are next read. The budget is an aim: nothing is
/// dropped once the repeated work is twice that of the graph.
void recompute(Graph& graph, const Partition& partition, Index budget);

}  // namespace tilewise
