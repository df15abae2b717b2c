#include "compiler/propagation.hpp"

#include <ranges>

#include "compiler/lookahead.hpp"
#include "compiler/tiling.hpp"

namespace tilewise {
namespace {

// Costs are in units of the time to read or write one entry.
constexpr double flops_per_unit = 40;
/// To pack an entry, send it and unpack it.
constexpr double cost_of_moving = 3;
/// To transform or pack an entry of a filter, which each rank does for all that it reads.
constexpr double cost_of_filter = 6;
constexpr double cost_of_message = 4096;
/// Below 1, so that the lookahead chooses where a cut moves, but does not move it early.
constexpr double weight_of_lookahead = 0.4;
/// A cut moves only if that leaves at most this share of the cost.
constexpr double worthwhile_share = 0.95;
/// Below this many iterations, ranks that hold replicas go on doing the same work.
constexpr Index least_to_shard = Index{1} << 16;

double tile_entries(const Distribution& boxes) {
  return static_cast<double>(entries(boxes.largest_tile()));
}

/// Of giving each rank its box of `need`. It looks at the first, the middle and the last rank.
double resharding_cost(const Distribution& held, const Distribution& need) {
  if (held.has_boxes_of(need)) return 0;
  const int ranks = need.split.mesh.ranks();
  Index most = 0;
  for (const int rank : {0, ranks / 2, ranks - 1}) {
    const Box box = need.box(rank);
    most = std::max(most, volume(box) - volume(intersect(box, held.box(rank))));
  }
  return most == 0 ? 0 : cost_of_message + cost_of_moving * static_cast<double>(most);
}

/// The sharding of the loops that follows a tensor's, as far as loops index its sharded axes.
Split loops_following(const Split& tensor, const Accesses& accesses) {
  Split split{tensor.mesh};
  for (int mesh_axis = 0; mesh_axis < mesh_rank; ++mesh_axis) {
    if (tensor.axes[mesh_axis] == Split::uncut || tensor.mesh[mesh_axis] == 1) continue;
    const int loop = accesses[tensor.axes[mesh_axis]].loop;
    if (loop != Access::no_loop && split.cutter(loop) == Split::uncut) split.axes[mesh_axis] = loop;
  }
  return split;
}

/// A tensor of a node, with the boxes that it has or that its readers want.
struct ShardedTensor {
  const Shape& shape;
  const Accesses& accesses;
  bool is_result;
  /// Null if any sharding will do.
  const Distribution* boxes;
  /// By axis: its `later_resharding`. Empty if it does not count.
  std::span<const double> penalties;
};

/// Chooses the sharding of one node's loops.
class LoopSearch {
 public:
  LoopSearch(const Mesh& mesh, const Signature& signature, bool is_view,
             std::vector<ShardedTensor> tensors)
      : mesh_(mesh), signature_(signature), is_view_(is_view), tensors_(std::move(tensors)) {
    const int features = signature.named ? (*signature.named)[filter_axis] : Split::uncut;
    if (mesh.filter > 1 && features != Split::uncut && signature.loops[features] > 1)
      features_ = features;
  }

  Split run() && {
    for (const ShardedTensor& tensor : tensors_) {
      if (tensor.boxes != nullptr) consider(loops_following(tensor.boxes->split, tensor.accesses));
    }
    if (signature_.named) consider(split_along(mesh_, signature_.loops, *signature_.named));
    if (tried_.empty()) consider({mesh_});
    for (Split before{{.sample = 0}}; before != best_;) {
      before = best_;
      for (int mesh_axis = 0; mesh_axis < mesh_rank; ++mesh_axis) move_cut(before, mesh_axis);
    }
    return best_;
  }

 private:
  void move_cut(const Split& start, int mesh_axis) {
    if (start.mesh[mesh_axis] == 1 || (mesh_axis == filter_axis && features_ != Split::uncut))
      return;
    const Shape& loops = signature_.loops;
    const bool is_idle = start.axes[mesh_axis] == Split::uncut;
    if (is_idle && least_cost_ < cost_of_message + least_to_shard && !communicates_) return;
    // Among equals, the longest loop is the likeliest to stay sharded.
    Axes order = axis_range(0, count_of(loops));
    std::ranges::stable_sort(order, std::greater<>(), [&](int loop) { return loops[loop]; });
    for (const int loop : order) {
      const int cutter = start.cutter(loop);
      if (loops[loop] == 1 || cutter == mesh_axis) continue;
      Split moved = start;
      if (cutter == Split::uncut) {
        moved.axes[mesh_axis] = loop;
      } else {
        moved.fold(mesh_axis, cutter);
      }
      consider(moved, worthwhile_share);
    }
  }

  void consider(Split split, double share = 1) {
    if (split.mesh.filter != mesh_.filter) return;
    if (features_ != Split::uncut) {
      std::ranges::replace(split.axes, features_, Split::uncut);
      split.axes[filter_axis] = features_;
    }
    for (int mesh_axis = 0; mesh_axis < mesh_rank; ++mesh_axis) {
      if (split.mesh[mesh_axis] == 1) split.axes[mesh_axis] = Split::uncut;
    }
    if (std::ranges::count(tried_, split) > 0) return;
    tried_.push_back(split);
    const auto [computing, communicating] = cost_of(split);
    if (computing + communicating >= share * least_cost_) return;
    best_ = split;
    least_cost_ = computing + communicating;
    communicates_ = communicating > 0;
  }

  std::pair<double, double> cost_of(const Split& split) const {
    const Distribution loops = Distribution::even(signature_.loops, split);
    double computing = is_view_ ? 0 : tile_entries(loops) * signature_.work / flops_per_unit;
    double communicating = 0;
    for (const auto& [shape, accesses, is_result, boxes, penalties] : tensors_) {
      if (shape.empty() && !is_result) continue;
      const Distribution own = (is_result ? computed_by : touched)(loops, accesses, shape);
      // A filter's taps follow no loop.
      const bool is_filter =
          signature_.named && std::ranges::count(accesses, Access::no_loop, &Access::loop) > 0;
      if (is_result || !is_view_) computing += tile_entries(own) * (is_filter ? cost_of_filter : 1);
      for (int axis = 0; axis < count_of(penalties) && boxes == nullptr; ++axis) {
        if (own.split.parts(axis) > 1)
          computing += weight_of_lookahead * cost_of_moving * penalties[axis] / mesh_.ranks();
      }
      if (own.is_partial()) {
        communicating += cost_of_message + cost_of_moving * tile_entries(own);
      } else if (boxes != nullptr) {
        communicating += is_result ? resharding_cost(own, *boxes) : resharding_cost(*boxes, own);
      }
    }
    return {computing, communicating};
  }

  const Mesh& mesh_;
  const Signature& signature_;
  bool is_view_;
  std::vector<ShardedTensor> tensors_;
  /// The loop that the mesh's `filter` axis must shard, if any.
  int features_ = Split::uncut;
  std::vector<Split> tried_;
  Split best_;
  double least_cost_ = std::numeric_limits<double>::infinity();
  bool communicates_ = false;
};

int longest_axis(const Mesh& mesh) {
  return mesh[std::ranges::max(axis_range(0, mesh_rank), {}, [&](int axis) { return mesh[axis]; })];
}

class Propagator {
 public:
  Propagator(const Graph& graph, const ShardedInput& source)
      : graph_(graph),
        source_(source),
        mesh_(graph.origins[0].mesh),
        is_sharded_(graph.value_count(), false),
        needs_(graph.value_count()),
        penalties_(later_resharding(graph, longest_axis(mesh_))) {
    partition_.tilings.resize(graph.nodes.size());
    partition_.owned.resize(graph.value_count());
    for (const Update& update : graph.updates)
      needs_[update.value] = Distribution::replicated(graph.shape(update.value), mesh_.ranks());
  }

  Partition run() && {
    // The forward pass is settled first, so that gradients can follow their values.
    settle(axis_range(0, graph_.yield_position()));
    settle(axis_range(graph_.yield_position(), count_of(graph_.nodes)));
    return std::move(partition_);
  }

 private:
  void settle(const Axes& nodes) {
    Axes deferred;
    for (const int n : nodes) {
      if (follows_source(graph_.nodes[n])) {
        tile(n);
      } else {
        deferred.push_back(n);
      }
    }
    for (const int n : std::views::reverse(deferred)) tile(n);
  }

  bool is_source(const Node& node) const {
    const auto* input = op_as<Input>(node);
    return input != nullptr && input->name == source_.name;
  }

  bool follows_source(const Node& node) const {
    return is_source(node) ||
           std::ranges::any_of(node.operands, [&](ValueId value) { return is_sharded_[value]; }) ||
           (op_as<Parameter>(node) == nullptr &&
            std::ranges::any_of(node.results, [&](ValueId value) { return twin_of(value); })) ||
           (mesh_.filter > 1 && node.op->signature({graph_, node}).named);
  }

  /// The boxes of the sharded value that this one is the gradient or a recomputation of.
  const Distribution* twin_of(ValueId value) const {
    for (value = graph_.hints[value].like; value != no_value; value = graph_.hints[value].like) {
      if (is_sharded_[value]) return &partition_.owned[value];
    }
    return nullptr;
  }

  const Distribution* wanted_for(ValueId value) const {
    const std::optional<Distribution>& need = needs_[value];
    return need ? &*need : twin_of(value);
  }

  Split split_of_loops(const Node& node, const Signature& signature) const {
    if (is_source(node)) return source_.split;
    if (op_as<Parameter>(node) != nullptr) return {mesh_.flat()};
    std::vector<ShardedTensor> tensors;
    for (int i = 0; i < count_of(node.operands); ++i) {
      const ValueId value = node.operands[i];
      tensors.push_back({graph_.shape(value), signature.operands[i], false,
                         is_sharded_[value] ? &partition_.owned[value] : nullptr});
    }
    for (int i = 0; i < count_of(node.results); ++i) {
      const ValueId value = node.results[i];
      if (graph_.shape(value).empty()) return {mesh_.flat()};
      tensors.push_back(
          {graph_.shape(value), signature.results[i], true, wanted_for(value), penalties_[value]});
    }
    return LoopSearch(mesh_, signature, op_as<ViewOp>(node) != nullptr, std::move(tensors)).run();
  }

  void tile(int n) {
    const Node& node = graph_.nodes[n];
    Signature signature = node.op->signature({graph_, node});
    const Split split = split_of_loops(node, signature);
    const Tiling& tiling = partition_.tilings[n] =
        tiling_of(graph_, node, std::move(signature), split);
    for (int i = 0; i < count_of(node.results); ++i) {
      const ValueId value = node.results[i];
      const Distribution* wanted = wanted_for(value);
      partition_.owned[value] = owners(tiling.results[i], tiling.signature.reduction(i),
                                       wanted ? std::optional(wanted->split) : std::nullopt);
      is_sharded_[value] = partition_.owned[value].copies() < mesh_.ranks();
    }
    // The reader with the largest boxes decides, since the others may then need no messages.
    for (int i = 0; i < count_of(node.operands); ++i) {
      std::optional<Distribution>& need = needs_[node.operands[i]];
      if (!need || tile_entries(tiling.operands[i]) > tile_entries(*need))
        need = tiling.operands[i];
    }
  }

  const Graph& graph_;
  const ShardedInput& source_;
  Mesh mesh_;
  Partition partition_;
  /// By value: it has its sharding already, and is not replicated.
  std::vector<bool> is_sharded_;
  /// By value: the boxes that its readers so far need.
  std::vector<std::optional<Distribution>> needs_;
  std::vector<std::vector<double>> penalties_;
};

}  // namespace

Partition propagate(const Graph& graph, const ShardedInput& source) {
  return Propagator(graph, source).run();
}

}  // namespace tilewise
