#pragma once

#include "compiler/partition.hpp"

namespace tilewise {

/// Drops forward values while the tiles in memory would pass `budget` bytes, and computes them
/// again where they are next read. The budget is an aim: nothing is
/// dropped once the repeated work is twice that of the graph.
///
/// Bulky values are dropped under any budget. They are the products of two far smaller activations,
/// such as attention's scores, and what is computed from those entry by entry.
void recompute(Graph& graph, const Partition& partition, Index budget);

bool has_bulky_values(const Graph& graph);

}  // namespace tilewise
