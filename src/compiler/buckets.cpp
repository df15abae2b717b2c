#include "compiler/buckets.hpp"

#include <tuple>

namespace tilewise {
namespace {

/// What the members of a bucket share. The last part is their node, if they are needed soon.
using BucketKey = std::tuple<Mesh, std::array<bool, mesh_rank>, DType, Device, Reduction, int>;

struct OpenBucket {
  int number;
  Index bytes = 0;
  int first_reader;
};

/// For each value, the index of its first consumer, or the node count if it has none.
std::vector<int> first_readers(const Graph& graph) {
  std::vector<int> readers(graph.value_count(), count_of(graph.nodes));
  for (int n = count_of(graph.nodes) - 1; n >= 0; --n) {
    for (const ValueId value : graph.nodes[n].operands) readers[value] = n;
  }
  const int yield = graph.yield_position();
  for (const ValueId value : graph.due_at_yield()) readers[value] = std::min(readers[value], yield);
  return readers;
}

}  // namespace

Buckets fill_buckets(const Graph& graph, const Partition& partition) {
  const std::vector<int> readers = first_readers(graph);
  Buckets buckets{.bucket_of = std::vector(graph.value_count(), Buckets::none)};
  for (const int reader : readers) {
    buckets.can_wait.push_back(reader == count_of(graph.nodes) ||
                               graph.nodes[reader].phase == Phase::update);
  }
  std::map<BucketKey, OpenBucket> open;
  for (int n = 0; n < count_of(graph.nodes); ++n) {
    std::erase_if(open, [&](const auto& entry) {
      return entry.second.first_reader <= n || entry.second.bytes >= bucket_bytes;
    });
    const Tiling& tiling = partition.tilings[n];
    for (int i = 0; i < count_of(tiling.results); ++i) {
      const ValueId value = graph.nodes[n].results[i];
      const Distribution& computed = tiling.results[i];
      if (!computed.is_partial() || !computed.has_boxes_of(partition.owned[value])) continue;
      const DType dtype = graph.type(value).dtype;
      const BucketKey kind{computed.split.mesh,
                           computed.partial,
                           dtype,
                           graph.device(graph.nodes[n]),
                           tiling.signature.reduction(i),
                           buckets.can_wait[value] ? -1 : n};
      const auto [entry, is_new] =
          open.try_emplace(kind, count_of(buckets.members), 0, readers[value]);
      if (is_new) buckets.members.emplace_back();
      OpenBucket& bucket = entry->second;
      bucket.bytes += entries(computed.largest_tile()) * size_of(dtype);
      bucket.first_reader = std::min(bucket.first_reader, readers[value]);
      buckets.members[bucket.number].push_back({n, i});
      buckets.bucket_of[value] = bucket.number;
    }
  }
  return buckets;
}

}  // namespace tilewise
