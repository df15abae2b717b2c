#pragma once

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

/// Cuts each node's loops as its largest split tensor suggests. It reads only signatures and hints.
Partition partition(const Graph& graph);

}  // namespace tilewise
