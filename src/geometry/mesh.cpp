#include "geometry/mesh.hpp"

#include <algorithm>

#include <fmt/ranges.h>

namespace tilewise {
namespace {

constexpr std::array mesh_members = {&Mesh::sample, &Mesh::channel, &Mesh::depth, &Mesh::height,
                                     &Mesh::width};

}  // namespace

int Mesh::operator[](int axis) const { return this->*mesh_members[axis]; }
int& Mesh::operator[](int axis) { return this->*mesh_members[axis]; }

PerMeshAxis Mesh::coordinates(int rank) const {
  PerMeshAxis at{};
  for (int axis = mesh_rank - 1; axis >= 0; --axis) {
    at[axis] = rank % (*this)[axis];
    rank /= (*this)[axis];
  }
  return at;
}

int Mesh::rank_at(const PerMeshAxis& coordinates) const {
  int rank = 0;
  for (int axis = 0; axis < mesh_rank; ++axis) rank = rank * (*this)[axis] + coordinates[axis];
  return rank;
}

std::string format_mesh(const Mesh& mesh) {
  std::vector<std::string> parts;
  for (int axis = 0; axis < mesh_rank; ++axis) {
    if (mesh[axis] > 1) parts.push_back(fmt::format("{}={}", mesh_axis_names[axis], mesh[axis]));
  }
  return parts.empty() ? "sample=1" : fmt::to_string(fmt::join(parts, ","));
}

int Split::cutter(int axis) const {
  const auto* found = std::ranges::find(axes, axis);
  return found == axes.end() ? uncut : static_cast<int>(found - axes.begin());
}

void Split::fold_into_samples(int mesh_axis) {
  mesh.sample *= std::exchange(mesh[mesh_axis], 1);
  axes[mesh_axis] = uncut;
}

Split split_by_name(const Mesh& mesh, const Shape& batch) {
  const int rank = count_of(batch);
  const PerMeshAxis named = {0, 1, rank - 3, rank - 2, rank - 1};
  Split split{mesh};
  split.axes[sample_axis] = 0;
  for (int mesh_axis = 1; mesh_axis < mesh_rank; ++mesh_axis) {
    const int axis = named[mesh_axis];
    const bool exists = 0 < axis && axis < rank && batch[axis] > 1;
    if (mesh[mesh_axis] > 1 && exists && split.cutter(axis) == Split::uncut) {
      split.axes[mesh_axis] = axis;
    } else {
      split.fold_into_samples(mesh_axis);
    }
  }
  return split;
}

}  // namespace tilewise
