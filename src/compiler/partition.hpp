#pragma once

#include <map>
#include <vector>

#include "geometry/distribution.hpp"
#include "ir/graph.hpp"
#include "ir/signature.hpp"
#include "ops/parameter.hpp"

namespace tilewise {

/// How one node is sharded.
struct Tiling {
  Signature signature;
  Distribution loops;
  /// The boxes that each rank needs, halos included.
  std::vector<Distribution> operands;
  /// The boxes that each rank computes. They may overlap or be partial, and are then combined.
  std::vector<Distribution> results;
};

/// The same on every rank.
struct Partition {
  /// By node.
  std::vector<Tiling> tilings;
  /// For each value, the boxes that ranks own once it is complete. They are never partial, so no
  /// operation ever sees a partial sum.
  std::vector<Distribution> owned;
};

/// Each variable's sharding, by name. One that is not listed is replicated.
using VariableShardings = std::map<std::string, Split>;

/// For a variable that is not a scalar. `everyone` has all of the job's ranks.
Split sharding_of(const Variable& variable, const VariableShardings& shardings,
                  const Mesh& everyone);

/// Shards each node's loops by their names, or like its largest sharded tensor. It reads only
/// signatures, hints and the variables' shardings. A graph with a `sharded_input` is left to
/// `propagate`.
Partition partition(const Graph& graph, const VariableShardings& variable_shardings);

/// True if pairwise messages among so many ranks would be latency-bound, so that all-reducing a
/// whole tile is quicker.
inline bool is_latency_bound(Index tile_entries, int ranks) {
  return ranks > 4 && tile_entries < Index{256} * ranks;
}

/// The sharding of a node's loops that needs no resharding of one of its tensors, if there is one.
std::optional<Split> loops_keeping(const Split& tensor, const Shape& shape,
                                   const Accesses& accesses, const Shape& loops);

}  // namespace tilewise
