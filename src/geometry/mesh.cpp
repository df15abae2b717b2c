#include "geometry/mesh.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include <fmt/ranges.h>

namespace tilewise {
namespace {

constexpr std::array mesh_members = {&Mesh::sample, &Mesh::channel, &Mesh::filter,
                                     &Mesh::depth,  &Mesh::height,  &Mesh::width};

/// The first axis from `begin` on with at least `parts` entries, or else the longest.
int axis_with_room(const Shape& shape, int begin, int parts) {
  if (begin >= count_of(shape)) return Split::uncut;
  return std::ranges::max(axis_range(begin, count_of(shape)), {},
                          [&](int axis) { return std::min<Index>(shape[axis], parts); });
}

}  // namespace

int Mesh::operator[](int axis) const { return this->*mesh_members[axis]; }
int& Mesh::operator[](int axis) { return this->*mesh_members[axis]; }

PerMeshAxis Mesh::coordinates(int rank) const {
  int place = (rank - first) % ranks() + ranks();
  PerMeshAxis at{};
  for (int axis = mesh_rank - 1; axis >= 0; --axis) {
    at[axis] = place % (*this)[axis];
    place /= (*this)[axis];
  }
  return at;
}

int Mesh::rank_at(const PerMeshAxis& coordinates) const {
  int place = 0;
  for (int axis = 0; axis < mesh_rank; ++axis) place = place * (*this)[axis] + coordinates[axis];
  return first + place;
}

std::string format_mesh(const Mesh& mesh) {
  std::vector<std::string> parts;
  for (int axis = 0; axis < mesh_rank; ++axis) {
    if (mesh[axis] > 1) parts.push_back(fmt::format("{}={}", mesh_axis_names[axis], mesh[axis]));
  }
  return parts.empty() ? "sample=1" : fmt::to_string(fmt::join(parts, ","));
}

std::vector<int> prime_factors(int number) {
  std::vector<int> factors;
  for (int factor = 2; number > 1; ++factor) {
    for (; number % factor == 0; number /= factor) factors.insert(factors.begin(), factor);
  }
  return factors;
}

std::vector<Mesh> neighbouring_meshes(const Mesh& mesh) {
  std::vector<Mesh> all;
  for (int from = 0; from < mesh_rank; ++from) {
    const std::vector<int> factors = prime_factors(mesh[from]);
    for (const int factor : std::set(factors.begin(), factors.end())) {
      for (int to = 0; to < mesh_rank; ++to) {
        if (to == from) continue;
        all.push_back(mesh);
        all.back()[from] /= factor;
        all.back()[to] *= factor;
      }
    }
  }
  return all;
}

int Split::cutter(int axis) const {
  const auto* found = std::ranges::find(axes, axis);
  return found == axes.end() ? uncut : static_cast<int>(found - axes.begin());
}

void Split::fold(int from, int into) {
  mesh[into] *= std::exchange(mesh[from], 1);
  axes[from] = uncut;
}

PerMeshAxis batch_axes(int rank) {
  const auto present = [&](int axis) { return 0 < axis && axis < rank ? axis : Split::uncut; };
  return {0, present(1), Split::uncut, present(rank - 3), present(rank - 2), present(rank - 1)};
}

Split split_along(const Mesh& mesh, const Shape& shape, const PerMeshAxis& named) {
  const auto can_cut = [&](int mesh_axis) {
    return named[mesh_axis] != Split::uncut && shape[named[mesh_axis]] > 1;
  };
  Split split{mesh};
  split.axes[sample_axis] = named[sample_axis];
  if (!can_cut(filter_axis) || (named[filter_axis] == named[channel_axis] && mesh.channel > 1)) {
    split.fold(filter_axis, channel_axis);
  } else if (!can_cut(channel_axis)) {
    split.fold(channel_axis, filter_axis);
  }
  for (int mesh_axis = 1; mesh_axis < mesh_rank; ++mesh_axis) {
    const int axis = named[mesh_axis];
    if (split.mesh[mesh_axis] == 1 || !can_cut(mesh_axis)) {
      split.fold(mesh_axis, sample_axis);
    } else if (split.cutter(axis) == Split::uncut) {
      split.axes[mesh_axis] = axis;
    } else {
      split.fold(mesh_axis, split.cutter(axis));
    }
  }
  return split;
}

Split split_by_name(const Mesh& mesh, const Shape& batch, int features) {
  PerMeshAxis named = batch_axes(count_of(batch));
  Shape free = batch;
  for (int mesh_axis = filter_axis + 1; mesh_axis < mesh_rank; ++mesh_axis) {
    if (mesh[mesh_axis] > 1 && named[mesh_axis] != Split::uncut) free[named[mesh_axis]] = 1;
  }
  named[filter_axis] = features != Split::uncut ? features : axis_with_room(free, 1, mesh.filter);
  return split_along(mesh, batch, named);
}

Split shard(const Mesh& mesh, const Shape& shape) {
  if (shape.empty()) return {mesh.flat()};
  Shape piece(shape.begin(), shape.begin() + std::min(count_of(shape), mesh_rank));
  Split split{{.first = mesh.first}};
  for (const int factor : prime_factors(mesh.ranks())) {
    // Short axes shard unevenly.
    const int axis = axis_with_room(piece, 0, 8 * factor);
    piece[axis] /= factor;
    split.mesh[axis] *= factor;
    split.axes[axis] = axis;
  }
  return split;
}

}  // namespace tilewise
