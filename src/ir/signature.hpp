#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "base/reduction.hpp"
#include "geometry/mesh.hpp"
#include "geometry/window.hpp"

namespace tilewise {

/// How one axis of an operand or result follows a node's loops.
struct Access {
  static constexpr int no_loop = -1;

  /// With `no_loop`, every iteration touches the whole axis.
  int loop = no_loop;
  Window window;
  /// Iteration i touches entry i modulo the axis's extent.
  bool cyclic = false;
  /// If set, it gives the entries that some iterations touch, and the rest does not count.
  std::function<Interval(Interval)> reach;

  static Access whole() { return {}; }
  static Access along(int loop, Window window = {}) { return {loop, window}; }
  /// Iteration i touches the i-th run of `size` entries.
  static Access blocks(int loop, Index size) { return {loop, {.size = size, .stride = size}}; }
  /// Iteration i touches entry i + offset, if there is one.
  static Access shifted(int loop, Index offset) { return {loop, {.pad = -offset}}; }
  static Access wrapping(int loop) { return {loop, {}, true}; }

  /// The part of an axis of `extent` entries that some of the loop's `trips` iterations touch.
  Interval touched(Interval iterations, Index trips, Index extent) const;
};

using Accesses = std::vector<Access>;

/// A step of a pointwise loop takes as long as this many operations of a matrix product.
inline constexpr double entrywise_work = 8;

/// A node as a nest of loops that may be cut anywhere. Partitioning knows nothing else about it.
/// Where several iterations touch one entry of a result, their contributions combine.
struct Signature {
  Shape loops;
  std::vector<Accesses> operands;
  std::vector<Accesses> results;
  /// For each result, how contributions combine. Empty means that all add.
  std::vector<Reduction> reductions;
  /// The loop that each mesh axis is named for. Without them, the node's tensors decide.
  std::optional<PerMeshAxis> named;
  /// What one iteration costs, in operations of a matrix product.
  double work = entrywise_work;

  Reduction reduction(int result) const {
    return reductions.empty() ? Reduction::sum : reductions[result];
  }
};

/// The axis that follows `loop`, or `Split::uncut`.
int follower(const Accesses& accesses, int loop);

/// Axis i follows loop i, unless it broadcasts.
Accesses entrywise(const Shape& shape, const Shape& loops);

}  // namespace tilewise
