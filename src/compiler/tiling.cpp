#include "compiler/tiling.hpp"

namespace tilewise {

Distribution touched(const Distribution& loops, const Accesses& accesses, const Shape& shape) {
  Distribution boxes{shape, {loops.split.mesh}};
  for (int axis = 0; axis < count_of(shape); ++axis) {
    const Access& access = accesses[axis];
    if (access.loop == Access::no_loop) continue;
    const int mesh_axis = loops.split.cutter(access.loop);
    if (mesh_axis == Split::uncut) continue;
    boxes.split.axes[mesh_axis] = axis;
    const Index trips = loops.shape[access.loop];
    boxes.pieces[mesh_axis] = loops.pieces[mesh_axis];
    if (trips == shape[axis] && access.window == Window{} && !access.reach) continue;
    std::vector<Interval> listed(loops.split.mesh[mesh_axis]);
    for (int part = 0; part < count_of(listed); ++part) {
      listed[part] = access.touched(loops.pieces[mesh_axis][part], trips, shape[axis]);
    }
    boxes.pieces[mesh_axis] = {shape[axis], std::move(listed)};
  }
  return boxes;
}

Distribution computed_by(const Distribution& loops, const Accesses& accesses, const Shape& shape) {
  Distribution computed = touched(loops, accesses, shape);
  for (int mesh_axis = 0; mesh_axis < mesh_rank; ++mesh_axis) {
    computed.partial[mesh_axis] =
        loops.cuts(mesh_axis) && !computed.cuts(mesh_axis) && computed.split.mesh[mesh_axis] > 1;
  }
  return computed;
}

Tiling tiling_of(const Graph& graph, const Node& node, Signature signature, const Split& loops) {
  Tiling tiling{{}, Distribution::even(signature.loops, loops)};
  for (int i = 0; i < count_of(node.operands); ++i) {
    const Shape& shape = graph.shape(node.operands[i]);
    tiling.operands.push_back(shape.empty() ? Distribution{shape, {graph.origins[0].mesh.flat()}}
                                            : touched(tiling.loops, signature.operands[i], shape));
  }
  for (int i = 0; i < count_of(node.results); ++i)
    tiling.results.push_back(
        computed_by(tiling.loops, signature.results[i], graph.shape(node.results[i])));
  tiling.signature = std::move(signature);
  return tiling;
}

Distribution owners(Distribution computed, Reduction reduction,
                    const std::optional<Split>& preferred) {
  if (computed.is_partial() && reduction == Reduction::sum && preferred) {
    Distribution scattered = Distribution::even(computed.shape, *preferred);
    const Index size = entries(computed.largest_tile());
    const bool is_balanced = entries(scattered.largest_tile()) <= 2 * size / computed.terms();
    if (scattered.copies() == 1 && is_balanced && !is_latency_bound(size, computed.terms()))
      return scattered;
  }
  if (!computed.is_partition()) return Distribution::even(computed.shape, computed.split);
  computed.partial = {};
  return computed;
}

}  // namespace tilewise
