#include "compiler/variable_shardings.hpp"

#include "ir/op.hpp"
#include "ops/convert.hpp"
#include "ops/parameter.hpp"

namespace tilewise {
namespace {

/// The sharding of a node's only operand that matches that of its result.
Split before(const Signature& signature, const Shape& result, const Split& wanted) {
  Split split{wanted.mesh};
  for (int mesh_axis = 0; mesh_axis < mesh_rank; ++mesh_axis) {
    Split one_cut{wanted.mesh};
    one_cut.axes[mesh_axis] = wanted.axes[mesh_axis];
    if (const auto loops = loops_keeping(one_cut, result, signature.results[0], signature.loops)) {
      split.axes[mesh_axis] = follower(signature.operands[0], loops->axes[mesh_axis]);
    }
  }
  return split;
}

}  // namespace

VariableShardings choose_variable_shardings(const Graph& graph) {
  const Partition trial = partition(graph, {});
  std::vector<Split> wanted(graph.value_count(), {graph.origins[0].mesh.flat()});
  VariableShardings variable_shardings;
  // Backwards, so that the first consumer decides.
  for (int n = count_of(graph.nodes) - 1; n >= 0; --n) {
    const Node& node = graph.nodes[n];
    const Shape& shape = graph.shape(node.results[0]);
    const Split& result = wanted[node.results[0]];
    if (const auto* variable = op_as<Variable>(node)) {
      const bool is_spread = Distribution::even(shape, result).copies() == 1;
      variable_shardings[variable->name] =
          variable->storage.is_sharded && !is_spread ? shard(result.mesh, shape) : result;
    } else if (op_as<ViewOp>(node) != nullptr || op_as<Copy>(node) != nullptr) {
      wanted[node.operands[0]] = before(trial.tilings[n].signature, shape, result);
    } else {
      for (int i = 0; i < count_of(node.operands); ++i) {
        wanted[node.operands[i]] = trial.tilings[n].operands[i].split;
        // A batch of one sample is no reason to keep weights on one rank.
        int& cut = wanted[node.operands[i]].axes[sample_axis];
        if (cut != Split::uncut && graph.shape(node.operands[i])[cut] == 1) cut = Split::uncut;
      }
    }
  }
  return variable_shardings;
}

}  // namespace tilewise
