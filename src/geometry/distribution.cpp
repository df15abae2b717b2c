#include "geometry/distribution.hpp"

#include <algorithm>
#include <functional>

namespace tilewise {

Distribution Distribution::even(const Shape& shape, const Split& split) {
  Distribution result{shape, split};
  for (int mesh_axis = 0; mesh_axis < mesh_rank; ++mesh_axis) {
    if (!result.cuts(mesh_axis)) continue;
    const int parts = split.mesh[mesh_axis];
    for (int part = 0; part < parts; ++part) {
      result.pieces[mesh_axis].push_back(even_piece(shape[split.axes[mesh_axis]], parts, part));
    }
  }
  return result;
}

Distribution Distribution::replicated(const Shape& shape, int ranks) {
  return even(shape, {.mesh = {.sample = ranks}});
}

Box Distribution::box(int rank) const {
  const PerMeshAxis at = split.mesh.coordinates(rank);
  Box result = whole_box(shape);
  for (int mesh_axis = 0; mesh_axis < mesh_rank; ++mesh_axis) {
    if (cuts(mesh_axis)) result[split.axes[mesh_axis]] = pieces[mesh_axis][at[mesh_axis]];
  }
  return result;
}

bool Distribution::is_partial() const { return std::ranges::any_of(partial, std::identity()); }

bool Distribution::is_partition() const {
  for (int mesh_axis = 0; mesh_axis < mesh_rank; ++mesh_axis) {
    if (!cuts(mesh_axis)) continue;
    Index covered = 0;
    for (const Interval piece : pieces[mesh_axis]) {
      if (piece.empty()) continue;
      if (piece.begin != covered) return false;
      covered = piece.end;
    }
    if (covered != shape[split.axes[mesh_axis]]) return false;
  }
  return true;
}

bool Distribution::has_copies() const {
  return std::ranges::any_of(axis_range(0, mesh_rank), [&](int mesh_axis) {
    return split.mesh[mesh_axis] > 1 && !cuts(mesh_axis) && !partial[mesh_axis];
  });
}

std::vector<int> Distribution::partners(int rank) const {
  Shape group(mesh_rank, 1);
  for (int mesh_axis = 0; mesh_axis < mesh_rank; ++mesh_axis) {
    if (partial[mesh_axis]) group[mesh_axis] = split.mesh[mesh_axis];
  }
  std::vector<int> ranks;
  PerMeshAxis at = split.mesh.coordinates(rank);
  for_each_position(group, [&](const Position& member) {
    for (int mesh_axis = 0; mesh_axis < mesh_rank; ++mesh_axis) {
      if (partial[mesh_axis]) at[mesh_axis] = static_cast<int>(member[mesh_axis]);
    }
    ranks.push_back(split.mesh.rank_at(at));
  });
  return ranks;
}

}  // namespace tilewise
