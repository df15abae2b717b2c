#pragma once

#include <array>
#include <string>
#include <string_view>

#include "base/shape.hpp"

namespace tilewise {

inline constexpr int mesh_rank = 6;
inline constexpr int sample_axis = 0;
inline constexpr int channel_axis = 1;
inline constexpr int filter_axis = 2;
inline constexpr std::array<std::string_view, mesh_rank> mesh_axis_names = {
    "sample", "channel", "filter", "depth", "height", "width"};

/// One number for each axis of a mesh.
using PerMeshAxis = std::array<int, mesh_rank>;

/// Consecutive ranks as a grid, in row-major order.
struct Mesh {
  int sample = 1;
  int channel = 1;
  int filter = 1;
  int depth = 1;
  int height = 1;
  int width = 1;
  /// The lowest rank. A sub-grid leaves out some of the job's.
  int first = 0;

  int operator[](int axis) const;
  int& operator[](int axis);
  int ranks() const { return sample * channel * filter * depth * height * width; }
  bool has(int rank) const { return first <= rank && rank < first + ranks(); }
  /// The same ranks, all along the samples.
  Mesh flat() const { return {.sample = ranks(), .first = first}; }
  /// A rank outside the mesh gets the coordinates of the member that it is paired with.
  PerMeshAxis coordinates(int rank) const;
  int rank_at(const PerMeshAxis& coordinates) const;
  auto operator<=>(const Mesh&) const = default;
};

/// As in "sample=2,depth=2".
std::string format_mesh(const Mesh& mesh);

/// In descending order.
std::vector<int> prime_factors(int number);

/// Which axis of a tensor, or which loop of a node, each mesh axis cuts.
struct Split {
  static constexpr int uncut = -1;
  static constexpr PerMeshAxis no_cuts = {uncut, uncut, uncut, uncut, uncut, uncut};

  Mesh mesh;
  PerMeshAxis axes = no_cuts;

  /// The mesh axis that cuts `axis`, or `uncut`.
  int cutter(int axis) const;
  /// How many pieces `axis` is cut into.
  int parts(int axis) const { return cutter(axis) == uncut ? 1 : mesh[cutter(axis)]; }
  /// Hands the ranks of one mesh axis to another.
  void fold(int from, int into);
  bool operator==(const Split&) const = default;
};

/// The axis of a batch of this rank that each mesh axis is named for. `filter` has none.
PerMeshAxis batch_axes(int rank);

/// Cuts the axes that the mesh's are named for, and two that name the same one share it. Where an
/// axis is missing or has one entry, `channel` and `filter` stand in for each other, and any other
/// ranks take samples.
Split split_along(const Mesh& mesh, const Shape& shape, const PerMeshAxis& named);

/// The same for a batch. `filter` cuts `features`, or else the first free axis that is long enough.
Split split_by_name(const Mesh& mesh, const Shape& batch, int features = Split::uncut);

/// Cuts a tensor into a piece for each of the mesh's ranks, along the outermost axes that will do.
Split shard(const Mesh& mesh, const Shape& shape);

}  // namespace tilewise
