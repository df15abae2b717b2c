#pragma once

#include "compiler/partition.hpp"

namespace tilewise {

/// Activation checkpointing: evicts forward values while live tensors would pass `budget` bytes,
/// and recomputes them at their next use. The budget is a target: eviction stops once the
/// recomputation is twice the graph's own work.
///
/// Bulky values are evicted under any budget. They are the products of two far smaller activations,
/// such as attention's scores, and elementwise functions of those. So are the inner values of a
/// region that the graph marks for checkpointing.
void recompute(Graph& graph, const Partition& partition, Index budget);

bool always_recomputes(const Graph& graph);

}  // namespace tilewise
