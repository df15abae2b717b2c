#pragma once

#include "compiler/partition.hpp"

namespace tilewise {

/// Sharding propagation from `graph.sharded_input`, by cost and not by the axes' positions.
///
/// A node with a sharded operand takes the cheapest sharding of its loops, which usually keeps the
/// operand's. Where it cannot, a cut moves to another loop with an all-to-all. All other nodes are
/// sharded as their readers need. Variables are replicated, and the mesh's `filter` axis shards the
/// output features of products with weights.
Partition propagate(const Graph& graph, const ShardedInput& source);

}  // namespace tilewise
