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
  /// The lowest rank. A sub-grid covers only some of the job's ranks.
  int first = 0;

  int operator[](int axis) const;
  int& operator[](int axis);
  int ranks() const { return sample * channel * filter * depth * height * width; }
  bool has(int rank) const { return first <= rank && rank < first + ranks(); }
  /// The same ranks, all on the sample axis.
  Mesh flat() const { return {.sample = ranks(), .first = first}; }
  /// For a rank outside the mesh, the coordinates wrap around modulo the mesh's size.
  PerMeshAxis coordinates(int rank) const;
  int rank_at(const PerMeshAxis& coordinates) const;
  auto operator<=>(const Mesh&) const = default;
};

/// As in "sample=2,depth=2".
std::string format_mesh(const Mesh& mesh);

/// In descending order.
std::vector<int> prime_factors(int number);

/// The meshes that differ by where one prime factor is.
std::vector<Mesh> neighbouring_meshes(const Mesh& mesh);

/// Which tensor axis, or which loop of a node, each mesh axis shards.
struct Split {
  static constexpr int uncut = -1;
  static constexpr PerMeshAxis no_cuts = {uncut, uncut, uncut, uncut, uncut, uncut};

  Mesh mesh;
  PerMeshAxis axes = no_cuts;

  /// The mesh axis that shards `axis`, or `uncut`.
  int cutter(int axis) const;
  /// The number of shards along `axis`.
  int parts(int axis) const { return cutter(axis) == uncut ? 1 : mesh[cutter(axis)]; }
  /// Merges mesh axis `from` into mesh axis `into`.
  void fold(int from, int into);
  bool operator==(const Split&) const = default;
};

/// Maps each mesh axis to the matching axis of a batch with `rank` axes. `filter` has none.
PerMeshAxis batch_axes(int rank);

/// Shards tensor axis `named[i]` over mesh axis i, merging mesh axes that name the same tensor
/// axis. Where an axis is missing or has extent 1, `channel` and `filter` fall back to each other,
/// and any other ranks go to the sample axis.
Split split_along(const Mesh& mesh, const Shape& shape, const PerMeshAxis& named);

/// `split_along` for a batch. `filter` shards `features`, or else the first long-enough free axis.
Split split_by_name(const Mesh& mesh, const Shape& batch, int features = Split::uncut);

/// Splits a tensor into one shard per rank of the mesh, along the outermost long-enough axes.
Split shard(const Mesh& mesh, const Shape& shape);

}  // namespace tilewise
