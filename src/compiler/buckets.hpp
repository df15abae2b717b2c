#pragma once

#include "compiler/partition.hpp"

namespace tilewise {

/// Large enough to hide a message's latency, and small enough to leave most of the backward pass
/// for it to travel in.
inline constexpr Index bucket_bytes = Index{4} << 20;

/// A result of a node.
struct Produced {
  int node;
  int result;
};

/// Which partial results are all-reduced together. It is the same on every rank.
struct Buckets {
  static constexpr int none = -1;

  /// Each bucket's members lie side by side in one buffer, and set off when the last is computed.
  std::vector<std::vector<Produced>> members;
  /// For each value.
  std::vector<int> bucket_of;
  /// For each value, true if nothing reads it before the update.
  std::vector<bool> can_wait;
};

/// Gradients of weights fill buckets in the order of the backward pass. Sums that are needed sooner
/// share a bucket only with those of their own node.
Buckets fill_buckets(const Graph& graph, const Partition& partition);

}  // namespace tilewise
