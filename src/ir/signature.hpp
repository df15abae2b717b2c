#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "base/reduction.hpp"
#include "geometry/mesh.hpp"
#include "geometry/window.hpp"

namespace tilewise {

/// How a node's loops index one axis of an operand or result.
struct Access {
  static constexpr int no_loop = -1;

  /// With `no_loop`, every iteration touches the whole axis.
  int loop = no_loop;
  Window window;
  /// Iteration i touches entry i modulo the axis's extent.
  bool cyclic = false;
  /// If set, maps a range of iterations to the entries touched, and overrides the other fields.
  std::function<Interval(Interval)> reach;

  static Access whole() { return {}; }
  static Access along(int loop, Window window = {}) { return {loop, window}; }
  /// Iteration i touches the i-th run of `size` entries.
  static Access blocks(int loop, Index size) { return {loop, {.size = size, .stride = size}}; }
  /// Iteration i touches entry i + offset, if there is one.
  static Access shifted(int loop, Index offset) { return {loop, {.pad = -offset}}; }
  static Access wrapping(int loop) { return {loop, {}, true}; }

  /// The part of an axis of `extent` entries that `iterations` touch, in a loop of `trips`.
  Interval touched(Interval iterations, Index trips, Index extent) const;
};

using Accesses = std::vector<Access>;

/// The cost of one elementwise iteration, in matmul FLOPs.
inline constexpr double entrywise_work = 8;

/// A node's sharding rule: a loop nest that may be split anywhere. The partitioner knows nothing
/// else about the node. Where several iterations touch one entry of a result, their contributions
/// are reduced.
struct Signature {
  Shape loops;
  std::vector<Accesses> operands;
  std::vector<Accesses> results;
  /// The reduction of each result. Empty means sum for all.
  std::vector<Reduction> reductions;
  /// The loop that each mesh axis shards. If unset, the shardings of the node's tensors decide.
  std::optional<PerMeshAxis> named;
  /// The cost of one iteration, in matmul FLOPs.
  double work = entrywise_work;

  Reduction reduction(int result) const {
    return reductions.empty() ? Reduction::sum : reductions[result];
  }
};

/// The axis that `loop` indexes, or `Split::uncut`.
int follower(const Accesses& accesses, int loop);

/// Loop i indexes axis i, unless the axis broadcasts.
Accesses entrywise(const Shape& shape, const Shape& loops);

}  // namespace tilewise
