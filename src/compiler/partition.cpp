#include "compiler/partition.hpp"

#include <functional>
#include <optional>

#include "ops/parameter.hpp"

namespace tilewise {
namespace {

/// A tensor at a node, and the split that would suit it.
struct Wish {
  Index size;
  Split split;
  const Accesses* accesses;

  /// The loop to cut so that `mesh_axis` cuts the wished-for axis.
  int loop(int mesh_axis) const {
    const int axis = split.axes[mesh_axis];
    return axis == Split::uncut ? Access::no_loop : (*accesses)[axis].loop;
  }
};

/// The largest tensor decides. Others fill in the mesh axes that it leaves free.
Split choose_loops(std::vector<Wish> wishes, const Shape& loops, int ranks) {
  std::erase_if(wishes, [](const Wish& wish) { return wish.split.axes == Split{}.axes; });
  if (wishes.empty()) return {.mesh = {.sample = ranks}};
  std::ranges::stable_sort(wishes, std::greater<>(), &Wish::size);
  const Split leader = wishes.front().split;
  Split chosen{leader.mesh};
  for (const Wish& wish : wishes) {
    for (int mesh_axis = 0; mesh_axis < mesh_rank && wish.split.mesh == leader.mesh; ++mesh_axis) {
      const int loop = wish.loop(mesh_axis);
      if (loop == Access::no_loop || (loops[loop] == 1 && mesh_axis != sample_axis)) continue;
      if (chosen.axes[mesh_axis] == Split::uncut && chosen.cutter(loop) == Split::uncut) {
        chosen.axes[mesh_axis] = loop;
      }
    }
  }
  // Where the node cannot keep a cut, its ranks take samples rather than repeat each other's work.
  for (int mesh_axis = 1; mesh_axis < mesh_rank; ++mesh_axis) {
    const bool is_lost =
        leader.axes[mesh_axis] != Split::uncut && chosen.axes[mesh_axis] == Split::uncut;
    if (is_lost && chosen.axes[sample_axis] != Split::uncut) chosen.fold_into_samples(mesh_axis);
  }
  return chosen;
}

/// The boxes of a tensor that the tiles of the loops touch.
Distribution touched(const Distribution& loops, const Accesses& accesses, const Shape& shape) {
  Distribution boxes{shape, {loops.split.mesh}};
  for (int axis = 0; axis < count_of(shape); ++axis) {
    const Access& access = accesses[axis];
    if (access.loop == Access::no_loop) continue;
    const int mesh_axis = loops.split.cutter(access.loop);
    if (mesh_axis == Split::uncut) continue;
    boxes.split.axes[mesh_axis] = axis;
    for (const Interval piece : loops.pieces[mesh_axis]) {
      boxes.pieces[mesh_axis].push_back(
          access.touched(piece, loops.shape[access.loop], shape[axis]));
    }
  }
  return boxes;
}

class Partitioner {
 public:
  explicit Partitioner(const Graph& graph) : graph_(graph), known_(graph.value_count(), false) {
    partition_.owned.resize(graph.value_count());
  }

  Partition run() && {
    for (const Node& node : graph_.nodes) partition_.tilings.push_back(tile(node));
    return std::move(partition_);
  }

 private:
  std::optional<Split> preferred(ValueId value, const Mesh& mesh) const {
    const Hint& hint = graph_.hints[value];
    if (hint.is_batch) return split_by_name(mesh, graph_.shape(value));
    if (hint.like != no_value) {
      if (auto split = preferred(hint.like, mesh)) return split;
    }
    return known_[value] ? std::optional(partition_.owned[value].split) : std::nullopt;
  }

  std::vector<Wish> wishes(const Node& node, const Signature& signature) const {
    std::vector<Wish> all;
    if (op_as<Variable>(node) != nullptr) return all;
    const auto add = [&](const std::vector<ValueId>& values,
                         const std::vector<Accesses>& accesses) {
      for (int i = 0; i < count_of(values); ++i) {
        if (const auto split = preferred(values[i], graph_.mesh(node))) {
          all.push_back({entries(graph_.shape(values[i])), *split, &accesses[i]});
        }
      }
    };
    add(node.operands, signature.operands);
    add(node.results, signature.results);
    return all;
  }

  Tiling tile(const Node& node) {
    Tiling tiling{node.op->signature(NodeTypes(graph_, node))};
    const Signature& signature = tiling.signature;
    tiling.loops = Distribution::even(
        signature.loops, choose_loops(wishes(node, signature), signature.loops, graph_.ranks()));
    for (int i = 0; i < count_of(node.operands); ++i) {
      tiling.operands.push_back(
          touched(tiling.loops, signature.operands[i], graph_.shape(node.operands[i])));
    }
    for (int i = 0; i < count_of(node.results); ++i) {
      const ValueId value = node.results[i];
      Distribution computed = touched(tiling.loops, signature.results[i], graph_.shape(value));
      for (int mesh_axis = 0; mesh_axis < mesh_rank; ++mesh_axis) {
        computed.partial[mesh_axis] = tiling.loops.cuts(mesh_axis) && !computed.cuts(mesh_axis) &&
                                      computed.split.mesh[mesh_axis] > 1;
      }
      partition_.owned[value] =
          owners(computed, signature.reduction(i), preferred(value, graph_.mesh(node)));
      known_[value] = true;
      tiling.results.push_back(std::move(computed));
    }
    return tiling;
  }

  static Distribution owners(Distribution computed, Reduction reduction,
                             const std::optional<Split>& wish) {
    if (computed.is_partial() && reduction == Reduction::sum && wish) {
      // Sums that are wanted in tiles go straight to their owners.
      Distribution scattered = Distribution::even(computed.shape, *wish);
      if (!scattered.has_copies()) return scattered;
    }
    if (!computed.is_partition()) return Distribution::even(computed.shape, computed.split);
    computed.partial = {};
    return computed;
  }

  const Graph& graph_;
  Partition partition_;
  std::vector<bool> known_;
};

}  // namespace

Partition partition(const Graph& graph) { return Partitioner(graph).run(); }

}  // namespace tilewise
