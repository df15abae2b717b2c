#include "planner/independence.hpp"

#include "compiler/simplify.hpp"
#include "ops/convert.hpp"
#include "ops/map.hpp"
#include "ops/parameter.hpp"
#include "ops/reduce.hpp"

namespace tilewise {
namespace {

/// In the place of a sample axis: the value is linear in sums over the samples.
constexpr int summed = -2;

bool is_sum(const Node& node) {
  const auto* reduce = op_as<Reduce>(node);
  return reduce != nullptr && reduce->reduction == Reduction::sum;
}

/// For a node that has a `summed` operand. `axes` has an entry for each operand.
bool stays_linear(const Node& node, const std::vector<int>& axes) {
  const auto sums = std::ranges::count(axes, summed);
  if (sums + std::ranges::count(axes, Split::uncut) < std::ssize(axes)) return false;
  const auto* map = op_as<Map>(node);
  if (map == nullptr)
    return is_sum(node) || op_as<ViewOp>(node) != nullptr || op_as<Copy>(node) != nullptr;
  const std::string name = map->formula.name();
  if (name == "Multiply") return sums == 1;
  if (name == "Divide") return axes[1] != summed;
  return name == "Add" || name == "Subtract" || name == "Negative" || name == "Identity";
}

}  // namespace

bool keeps_samples_apart(Graph graph) {
  simplify(graph);
  // Each tensor that has a sample axis must pass it on. Only the objective, which belongs to no
  // layer, and a loss that is a mean may reduce over it.
  std::vector<int> sample_axes(graph.value_count(), Split::uncut);
  for (const Node& node : graph.nodes) {
    if (node.phase != Phase::forward || node.origin == 0) continue;
    const Signature signature = node.op->signature(NodeTypes(graph, node));
    const ValueId result = node.results[0];
    const std::vector<int> axes = select(sample_axes, node.operands);
    if (std::ranges::count(axes, summed) > 0) {
      if (!stays_linear(node, axes)) return false;
      sample_axes[result] = summed;
      continue;
    }
    const bool is_data = op_as<Input>(node) != nullptr && !graph.shape(result).empty();
    if (is_data || graph.hints[result].is_batch) sample_axes[result] = 0;
    std::optional<int> followed;
    for (int i = 0; i < count_of(axes); ++i) {
      if (axes[i] == Split::uncut) continue;
      int axis = follower(signature.results[0], signature.operands[i][axes[i]].loop);
      if (axis == Split::uncut && is_sum(node) && graph.origins[node.origin].is_mean) axis = summed;
      if (axis == Split::uncut || followed.value_or(axis) != axis) return false;
      followed = sample_axes[result] = axis;
    }
  }
  return true;
}

}  // namespace tilewise
