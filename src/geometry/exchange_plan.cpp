#include "geometry/exchange_plan.hpp"

namespace tilewise {
namespace {

/// The ranks whose boxes meet `box`, in ascending order. It searches each mesh axis on its own, so
/// the cost follows the mesh's side lengths and the number of peers.
std::vector<int> ranks_meeting(const Distribution& distribution, const Box& box) {
  if (volume(box) == 0) return {};
  const Split& split = distribution.split;
  std::vector<int> ranks = {0};
  for (int mesh_axis = 0; mesh_axis < mesh_rank; ++mesh_axis) {
    std::vector<int> meeting = axis_range(0, split.mesh[mesh_axis]);
    if (distribution.cuts(mesh_axis)) {
      std::erase_if(meeting, [&](int part) {
        return intersect(distribution.pieces[mesh_axis][part], box[split.axes[mesh_axis]]).empty();
      });
    }
    std::vector<int> extended;
    for (const int rank : ranks) {
      for (const int part : meeting) extended.push_back(rank * split.mesh[mesh_axis] + part);
    }
    ranks = std::move(extended);
  }
  return ranks;
}

bool reads_from(const Distribution& from, int reader, int holder) {
  const PerMeshAxis a = from.split.mesh.coordinates(reader);
  const PerMeshAxis b = from.split.mesh.coordinates(holder);
  for (int mesh_axis = 0; mesh_axis < mesh_rank; ++mesh_axis) {
    const bool holds_copies = !from.cuts(mesh_axis) && !from.partial[mesh_axis];
    if (holds_copies && a[mesh_axis] != b[mesh_axis]) return false;
  }
  return true;
}

}  // namespace

ExchangePlan plan_exchange(const Distribution& from, const Distribution& to, int rank) {
  const Box held = from.box(rank);
  const Box needed = to.box(rank);
  ExchangePlan plan;
  for (const int peer : ranks_meeting(to, held)) {
    if (peer != rank && reads_from(from, peer, rank)) {
      plan.sends.push_back({peer, intersect(held, to.box(peer))});
    }
  }
  for (const int peer : ranks_meeting(from, needed)) {
    if (reads_from(from, rank, peer)) {
      plan.receives.push_back({peer, intersect(needed, from.box(peer))});
    }
  }
  return plan;
}

}  // namespace tilewise
