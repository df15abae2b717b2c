#include "geometry/distribution.hpp"

#include <algorithm>
#include <functional>

namespace tilewise {

Distribution Distribution::even(const Shape& shape, const Split& split) {
  Distribution result{shape, split};
  for (int mesh_axis = 0; mesh_axis < mesh_rank; ++mesh_axis) {
    if (!result.cuts(mesh_axis)) continue;
    result.pieces[mesh_axis] = {shape[split.axes[mesh_axis]], split.mesh[mesh_axis]};
  }
  return result;
}

Distribution Distribution::replicated(const Shape& shape, int ranks) {
  return even(shape, {.mesh = {.sample = ranks}});
}

Box Distribution::box(int rank) const {
  if (!split.mesh.has(rank)) return Box(shape.size());
  const PerMeshAxis at = split.mesh.coordinates(rank);
  Box result = whole_box(shape);
  for (int mesh_axis = 0; mesh_axis < mesh_rank; ++mesh_axis) {
    if (cuts(mesh_axis)) result[split.axes[mesh_axis]] = pieces[mesh_axis][at[mesh_axis]];
  }
  return result;
}

Shape Distribution::largest_tile() const {
  Shape tile = shape;
  for (int mesh_axis = 0; mesh_axis < mesh_rank; ++mesh_axis) {
    if (!cuts(mesh_axis)) continue;
    tile[split.axes[mesh_axis]] = pieces[mesh_axis].longest();
  }
  return tile;
}

bool Distribution::is_partial() const { return std::ranges::any_of(partial, std::identity()); }

bool Distribution::is_cut_like(const Distribution& other) const {
  return split.mesh.flat() == other.split.mesh.flat() &&
         std::ranges::all_of(axis_range(0, count_of(shape)), [&](int axis) {
           return split.parts(axis) == other.split.parts(axis);
         });
}

bool Distribution::is_partition() const {
  return std::ranges::all_of(pieces, &Pieces::is_partition);
}

int Distribution::terms() const {
  int count = 1;
  for (int mesh_axis = 0; mesh_axis < mesh_rank; ++mesh_axis) {
    if (partial[mesh_axis]) count *= split.mesh[mesh_axis];
  }
  return count;
}

int Distribution::copies() const {
  int count = 1;
  for (int mesh_axis = 0; mesh_axis < mesh_rank; ++mesh_axis) {
    if (holds_copies(mesh_axis)) count *= split.mesh[mesh_axis];
  }
  return count;
}

bool Distribution::has_first_copy(int rank) const {
  const PerMeshAxis at = split.mesh.coordinates(rank);
  return split.mesh.has(rank) && std::ranges::none_of(axis_range(0, mesh_rank), [&](int mesh_axis) {
           return holds_copies(mesh_axis) && at[mesh_axis] > 0;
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
