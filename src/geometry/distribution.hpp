#pragma once

#include <array>
#include <vector>

#include "geometry/mesh.hpp"
#include "geometry/pieces.hpp"

namespace tilewise {

/// A tensor's sharding: the box that each rank holds. Along a mesh axis that shards nothing, ranks
/// hold replicas of one box or, if `partial`, partial results that are not yet reduced. Ranks
/// outside the mesh have an empty box, so a scalar's mesh is always the whole job.
struct Distribution {
  Shape shape;
  Split split;
  /// The intervals of each sharding mesh axis. They may overlap or leave gaps if they describe the
  /// boxes that ranks read, not those that ranks own.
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
  /// True if both shard the same axes into as many pieces, on the same ranks.
  bool is_cut_like(const Distribution& other) const;
  /// True if the pieces of every sharded axis cover it exactly once.
  bool is_partition() const;
  bool holds_copies(int mesh_axis) const { return !cuts(mesh_axis) && !partial[mesh_axis]; }
  /// The number of replicas of each box.
  int copies() const;
  /// True for exactly one replica of each box.
  bool has_first_copy(int rank) const;
  /// The number of partial results per box.
  int terms() const;
  /// The ranks whose partial results are reduced with that of `rank`, itself included, ascending.
  std::vector<int> partners(int rank) const;

  bool operator==(const Distribution&) const = default;
};

}  // namespace tilewise
