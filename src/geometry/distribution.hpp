#pragma once

#include <array>
#include <vector>

#include "geometry/box.hpp"
#include "geometry/mesh.hpp"

namespace tilewise {

/// Which box of a tensor each rank has. Along a mesh axis that cuts nothing, ranks hold copies of
/// one box or, if `partial`, terms that have yet to be combined.
struct Distribution {
  Shape shape;
  Split split;
  /// For each mesh axis that cuts, the interval at each coordinate. Intervals may be empty, and
  /// may overlap or leave gaps where the boxes are needed ones rather than owned ones.
  std::array<std::vector<Interval>, mesh_rank> pieces;
  std::array<bool, mesh_rank> partial = {};

  static Distribution even(const Shape& shape, const Split& split);
  static Distribution replicated(const Shape& shape, int ranks);

  Box box(int rank) const;
  bool cuts(int mesh_axis) const { return split.axes[mesh_axis] != Split::uncut; }
  bool is_partial() const;
  /// True if the pieces of every cut axis cover it exactly once.
  bool is_partition() const;
  /// True if some ranks hold copies of one box.
  bool has_copies() const;
  /// The ranks whose terms combine with those of `rank`, itself included, in ascending order.
  std::vector<int> partners(int rank) const;

  bool operator==(const Distribution&) const = default;
};

}  // namespace tilewise
