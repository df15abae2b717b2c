#include "geometry/exchange_plan.hpp"

#include <optional>

namespace tilewise {
namespace {

/// The ranks whose boxes overlap `box`, in ascending order. With a `reader`, only the replicas that
/// it reads. Each mesh axis is searched separately, so the cost scales with the number of peers.
std::vector<int> ranks_meeting(const Distribution& distribution, const Box& box,
                               std::optional<int> reader = std::nullopt) {
  if (volume(box) == 0) return {};
  const Split& split = distribution.split;
  std::vector<int> ranks = {0};
  for (int mesh_axis = 0; mesh_axis < mesh_rank; ++mesh_axis) {
    std::vector<int> overlapping;
    if (distribution.cuts(mesh_axis)) {
      overlapping = distribution.pieces[mesh_axis].overlapping(box[split.axes[mesh_axis]]);
    } else if (reader && distribution.holds_copies(mesh_axis)) {
      overlapping = {split.mesh.coordinates(*reader)[mesh_axis]};
    } else {
      overlapping = axis_range(0, split.mesh[mesh_axis]);
    }
    std::vector<int> extended;
    for (const int rank : ranks) {
      for (const int part : overlapping) extended.push_back(rank * split.mesh[mesh_axis] + part);
    }
    ranks = std::move(extended);
  }
  for (int& rank : ranks) rank += split.mesh.first;
  return ranks;
}

bool reads_from(const Distribution& from, int reader, int holder) {
  const PerMeshAxis a = from.split.mesh.coordinates(reader);
  const PerMeshAxis b = from.split.mesh.coordinates(holder);
  for (int mesh_axis = 0; mesh_axis < mesh_rank; ++mesh_axis) {
    if (from.holds_copies(mesh_axis) && a[mesh_axis] != b[mesh_axis]) return false;
  }
  return true;
}

}  // namespace

bool is_local(const Distribution& from, const Distribution& to) {
  const Mesh& holders = from.split.mesh;
  const Mesh& readers = to.split.mesh;
  const bool all_hold_all = from.copies() == holders.ranks() && holders.has(readers.first) &&
                            holders.has(readers.first + readers.ranks() - 1);
  return all_hold_all || from == to;
}

ExchangePlan plan_exchange(const Distribution& from, const Distribution& to, int rank) {
  const Box held = from.box(rank);
  const Box needed = to.box(rank);
  ExchangePlan plan;
  for (const int peer : is_local(from, to) ? std::vector<int>() : ranks_meeting(to, held)) {
    if (peer != rank && reads_from(from, peer, rank)) {
      plan.sends.push_back({peer, intersect(held, to.box(peer))});
    }
  }
  for (const int peer : ranks_meeting(from, needed, rank)) {
    plan.receives.push_back({peer, intersect(needed, from.box(peer))});
  }
  return plan;
}

}  // namespace tilewise
