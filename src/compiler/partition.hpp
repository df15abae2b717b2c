#pragma once

#include <map>
#include <vector>

#include "geometry/distribution.hpp"
#include "ir/graph.hpp"
#include "ir/signature.hpp"

namespace tilewise {

/// How one node's work is shared out.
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
  /// For each node.
  std::vector<Tiling> tilings;
  /// For each value, the boxes that ranks own once it is complete. They are never partial, so no
  /// operation ever sees a partial sum.
  std::vector<Distribution> owned;
};

/// How each variable is stored, by name. Every rank has all of one that is not listed.
using Homes = std::map<std::string, Split>;

/// Cuts each node's loops by their names, or as its largest split tensor suggests. It reads only
/// signatures, hints and homes.
Partition partition(const Graph& graph, const Homes& homes);

/// True if a message between each pair of so many ranks would be too short to be worth its latency,
/// so that all-reducing a whole tile is quicker.
inline bool is_latency_bound(Index tile_entries, int ranks) {
  return ranks > 4 && tile_entries < Index{256} * ranks;
}

/// The split of a node's loops that leaves one of its tensors as it is, if there is one.
std::optional<Split> loops_keeping(const Split& tensor, const Shape& shape,
                                   const Accesses& accesses, const Shape& loops);

}  // namespace tilewise
