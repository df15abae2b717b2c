#pragma once

#include <array>
#include <string>
#include <string_view>

#include "base/shape.hpp"

namespace tilewise {

inline constexpr int mesh_rank = 5;
inline constexpr int sample_axis = 0;
inline constexpr std::array<std::string_view, mesh_rank> mesh_axis_names = {
    "sample", "channel", "depth", "height", "width"};

/// One number for each axis of a mesh.
using PerMeshAxis = std::array<int, mesh_rank>;

/// The ranks as a grid, in row-major order.
struct Mesh {
  int sample = 1;
  int channel = 1;
  int depth = 1;
  int height = 1;
  int width = 1;

  int operator[](int axis) const;
  int& operator[](int axis);
  int ranks() const { return sample * channel * depth * height * width; }
  PerMeshAxis coordinates(int rank) const;
  int rank_at(const PerMeshAxis& coordinates) const;
  bool operator==(const Mesh&) const = default;
};

/// As in "sample=2,depth=2".
std::string format_mesh(const Mesh& mesh);

/// Which axis of a tensor, or which loop of a node, each mesh axis cuts.
struct Split {
  static constexpr int uncut = -1;

  Mesh mesh;
  PerMeshAxis axes = {uncut, uncut, uncut, uncut, uncut};

  /// The mesh axis that cuts `axis`, or `uncut`.
  int cutter(int axis) const;
  /// Hands the ranks of `mesh_axis` to the samples.
  void fold_into_samples(int mesh_axis);
  bool operator==(const Split&) const = default;
};

/// The split that the mesh's axis names ask of a batch of samples. Ranks along an axis that the
/// samples lack, or that has one entry, take samples instead.
Split split_by_name(const Mesh& mesh, const Shape& batch);

}  // namespace tilewise
