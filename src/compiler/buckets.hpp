#pragma once

#include "compiler/partition.hpp"

namespace tilewise {

/// Large enough to hide a message's latency, and small enough to overlap with most of the backward
/// pass.
inline constexpr Index bucket_bytes = Index{4} << 20;

/// A result of a node.
struct Produced {
  int node;
  int result;
};

/// Which partial results are all-reduced together. It is the same on every rank.
struct Buckets {
  static constexpr int none = -1;

  /// A bucket's members are contiguous in one buffer. Its all-reduce starts after the last is
  /// computed.
  std::vector<std::vector<Produced>> members;
  /// By value.
  std::vector<int> bucket_of;
  /// For each value, true if nothing reads it before the update.
  std::vector<bool> can_wait;
};

/// Weight gradients fill buckets in backward order. Sums that are needed sooner share a bucket only
/// with other results of their node.
Buckets fill_buckets(const Graph& graph, const Partition& partition);

}  // namespace tilewise
