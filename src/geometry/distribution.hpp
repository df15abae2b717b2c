#pragma once

#include <array>
#include <vector>

#include "geometry/mesh.hpp"
#include "geometry/pieces.hpp"

namespace tilewise {

/// Which box of a tensor each rank has. Along a mesh axis that cuts nothing, ranks hold copies of
/// one box or, if `partial`, terms that have yet to be combined. Ranks outside the mesh have an
/// empty box, so a scalar's mesh is always the whole job.
struct Distribution {
  Shape shape;
  Split split;
  /// For each mesh axis that cuts. They may overlap or leave gaps where the boxes are needed ones
  /// rather than owned ones.
  std::array<Pieces, mesh_rank> pieces;
  std::array<bool, mesh_rank> partial = {};

  static Distribution even(const Shape& shape, const Split& split);
  static Distribution replicated(const Shape& shape, int ranks);

  Box box(int rank) const;
  /// The longest piece along each axis.
  Shape largest_tile() const;
  bool cuts(int mesh_axis) const { return split.axes[mesh_axis] != Split::uncut; }
  bool is_partial() const;
  bool has_boxes_of(const Distribution& other) const {
    return split == other.split && pieces == other.pieces;
  }
  /// True if both cut the same axes into as many pieces, on the same ranks.
  bool is_cut_like(const Distribution& other) const;
  /// True if the pieces of every cut axis cover it exactly once.
  bool is_partition() const;
  bool holds_copies(int mesh_axis) const { return !cuts(mesh_axis) && !partial[mesh_axis]; }
  /// How many ranks hold each box.
  int copies() const;
  /// True for just one of the ranks that hold each box.
  bool has_first_copy(int rank) const;
  /// How many ranks' terms combine.
  int terms() const;
  /// The ranks whose terms combine with those of `rank`, itself included, in ascending order.
  std::vector<int> partners(int rank) const;

  bool operator==(const Distribution&) const = default;
};

}  // namespace tilewise
