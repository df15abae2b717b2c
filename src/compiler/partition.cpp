#include "compiler/partition.hpp"

#include <functional>
#include <optional>

#include "compiler/propagation.hpp"
#include "compiler/tiling.hpp"
#include "ops/parameter.hpp"

namespace tilewise {
namespace {

/// One of a node's tensors, and its preferred sharding.
struct ShardingPreference {
  Split split;
  /// It follows from the names of the mesh's axes, and not from the tensor's current sharding.
  bool is_by_name = false;
  Index size = 0;
  const Accesses* accesses = nullptr;

  /// The loop to shard so that `mesh_axis` shards the preferred axis.
  int loop(int mesh_axis) const {
    const int axis = split.axes[mesh_axis];
    return axis == Split::uncut ? Access::no_loop : (*accesses)[axis].loop;
  }
};

/// The largest tensor decides. Others fill in the mesh axes that it leaves free.
Split choose_loops(std::vector<ShardingPreference> preferences, const Shape& loops,
                   const Mesh& mesh) {
  std::erase_if(preferences, [](const ShardingPreference& preference) {
    return preference.split.axes == Split::no_cuts;
  });
  if (preferences.empty()) return {mesh.flat()};
  std::ranges::stable_sort(preferences, std::greater<>(), [](const ShardingPreference& preference) {
    return std::pair(preference.size, preference.is_by_name);
  });
  const Split leader = preferences.front().split;
  Split chosen{leader.mesh};
  for (const ShardingPreference& preference : preferences) {
    for (int mesh_axis = 0; mesh_axis < mesh_rank && preference.split.mesh == leader.mesh;
         ++mesh_axis) {
      const int loop = preference.loop(mesh_axis);
      if (loop == Access::no_loop || (loops[loop] == 1 && mesh_axis != sample_axis)) continue;
      if (chosen.axes[mesh_axis] == Split::uncut && chosen.cutter(loop) == Split::uncut) {
        chosen.axes[mesh_axis] = loop;
      }
    }
  }
  // Where the node cannot keep a sharding, its ranks go data parallel rather than replicate the
  // work.
  for (int mesh_axis = 1; mesh_axis < mesh_rank; ++mesh_axis) {
    const bool is_lost =
        leader.axes[mesh_axis] != Split::uncut && chosen.axes[mesh_axis] == Split::uncut;
    if (is_lost && chosen.axes[sample_axis] != Split::uncut) chosen.fold(mesh_axis, sample_axis);
  }
  return chosen;
}

class Partitioner {
 public:
  Partitioner(const Graph& graph, const VariableShardings& variable_shardings)
      : graph_(graph),
        variable_shardings_(variable_shardings),
        everyone_(graph.origins[0].mesh.flat()),
        producers_(graph.value_count(), nullptr),
        replaced_(graph.value_count(), no_value) {
    partition_.owned.resize(graph.value_count());
    for (const auto [variable, value] : graph.updates) replaced_[value] = variable;
  }

  Partition run() && {
    for (const Node& node : graph_.nodes) partition_.tilings.push_back(tile(node));
    return std::move(partition_);
  }

 private:
  std::optional<ShardingPreference> preferred(ValueId value, const Mesh& mesh) const {
    const Hint& hint = graph_.hints[value];
    if (hint.is_batch)
      return ShardingPreference{split_by_name(mesh, graph_.shape(value), hint.features), true};
    if (hint.like != no_value) {
      if (auto preference = preferred(hint.like, mesh)) return preference;
    }
    const Split& present = partition_.owned[value].split;
    if (producers_[value] == nullptr || present.mesh.flat() != mesh.flat()) return std::nullopt;
    return ShardingPreference{present};
  }

  std::vector<ShardingPreference> preferences(const Node& node, const Signature& signature) const {
    std::vector<ShardingPreference> all;
    const auto add = [&](const std::vector<ValueId>& values,
                         const std::vector<Accesses>& accesses) {
      for (int i = 0; i < count_of(values); ++i) {
        if (const auto preference = preferred(values[i], graph_.mesh(node))) {
          all.push_back({preference->split, preference->is_by_name,
                         entries(graph_.shape(values[i])), &accesses[i]});
        }
      }
    };
    add(node.results, signature.results);
    add(node.operands, signature.operands);
    return all;
  }

  /// A view keeps its operand's sharding, and a variable's new value takes the variable's.
  std::optional<Split> in_place(const Node& node, const Signature& signature) const {
    const auto keeping = [&](ValueId value, const Accesses& accesses) {
      return loops_keeping(partition_.owned[value].split, graph_.shape(value), accesses,
                           signature.loops);
    };
    if (op_as<ViewOp>(node) != nullptr) {
      const bool is_fed = is_fed_on_demand(*producers_[node.operands[0]]);
      return is_fed ? std::nullopt : keeping(node.operands[0], signature.operands[0]);
    }
    for (int i = 0; i < count_of(node.results); ++i) {
      const ValueId variable = replaced_[node.results[i]];
      if (variable != no_value && producers_[variable] != nullptr &&
          graph_.shape(variable) == signature.loops) {
        return keeping(variable, signature.results[i]);
      }
    }
    return std::nullopt;
  }

  Split split_of_loops(const Node& node, const Signature& signature) const {
    if (graph_.shape(node.results[0]).empty()) return {everyone_};
    if (const auto* variable = op_as<Variable>(node))
      return sharding_of(*variable, variable_shardings_, everyone_);
    if (const auto* source = op_as<Input>(node); source != nullptr && source->sharding)
      return *source->sharding;
    if (signature.named) return split_along(graph_.mesh(node), signature.loops, *signature.named);
    if (const auto kept = in_place(node, signature)) return *kept;
    if (is_cheaper_everywhere(node, signature)) return {graph_.mesh(node).flat()};
    return choose_loops(preferences(node, signature), signature.loops, graph_.mesh(node));
  }

  /// A node with fewer iterations than ranks is cheaper to replicate than to communicate, if its
  /// operands are replicated.
  bool is_cheaper_everywhere(const Node& node, const Signature& signature) const {
    const int ranks = graph_.mesh(node).ranks();
    return op_as<Input>(node) == nullptr && entries(signature.loops) < ranks &&
           std::ranges::all_of(
               node.operands,
               [&](ValueId value) { return partition_.owned[value].copies() >= ranks; });
  }

  Tiling tile(const Node& node) {
    Signature signature = node.op->signature(NodeTypes(graph_, node));
    const Split split = split_of_loops(node, signature);
    Tiling tiling = tiling_of(graph_, node, std::move(signature), split);
    for (int i = 0; i < count_of(node.results); ++i) {
      const ValueId value = node.results[i];
      const auto preference = preferred(value, graph_.mesh(node));
      partition_.owned[value] =
          owners(tiling.results[i], tiling.signature.reduction(i),
                 preference ? std::optional(preference->split) : std::nullopt);
      producers_[value] = &node;
    }
    return tiling;
  }

  const Graph& graph_;
  const VariableShardings& variable_shardings_;
  Mesh everyone_;
  Partition partition_;
  /// By value, for the nodes so far.
  std::vector<const Node*> producers_;
  /// For each value, the variable that it updates.
  std::vector<ValueId> replaced_;
};

}  // namespace

Partition partition(const Graph& graph, const VariableShardings& variable_shardings) {
  if (graph.sharded_input) return propagate(graph, *graph.sharded_input);
  return Partitioner(graph, variable_shardings).run();
}

Split sharding_of(const Variable& variable, const VariableShardings& shardings,
                  const Mesh& everyone) {
  const std::string& like = variable.storage.like;
  const auto found = shardings.find(like.empty() ? variable.name : like);
  return found == shardings.end() ? Split{everyone} : found->second;
}

std::optional<Split> loops_keeping(const Split& tensor, const Shape& shape,
                                   const Accesses& accesses, const Shape& loops) {
  Split split{tensor.mesh};
  for (int mesh_axis = 0; mesh_axis < mesh_rank; ++mesh_axis) {
    const int axis = tensor.axes[mesh_axis];
    if (axis == Split::uncut) continue;
    const int loop = accesses[axis].loop;
    const Index pieces = std::min<Index>(tensor.mesh[mesh_axis], shape[axis]);
    if (loop != Access::no_loop && loops[loop] >= pieces) {
      split.axes[mesh_axis] = loop;
    } else if (tensor.mesh[mesh_axis] > 1) {
      return std::nullopt;
    }
  }
  return split;
}

}  // namespace tilewise
