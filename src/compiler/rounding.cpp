#include "compiler/rounding.hpp"

#include <ranges>

#include "ops/convert.hpp"
#include "ops/fused.hpp"

namespace tilewise {
namespace {

/// The type to which all uses of a value round it: float if they differ, and none if it has no use.
struct Uses {
  void add(std::optional<DType> type) {
    if (type) common = common.value_or(*type) == *type ? *type : DType::f32;
  }

  std::optional<DType> common;
};

/// By register.
std::vector<Uses> uses_in(const Fused::Code& code, const Node& node,
                          const std::vector<Uses>& later) {
  std::vector<Uses> uses(code.registers());
  for (int i = 0; i < count_of(code.results); ++i)
    uses[code.results[i].source].add(later[node.results[i]].common);
  for (int target = code.registers() - 1; target >= code.first_instruction(); --target) {
    const Fused::Instruction& each = code.instructions[target - code.first_instruction()];
    const bool passes =
        each.formula == Formula::named("Add") || each.formula == Formula::named("Where");
    for (const int source : each.arguments)
      uses[source].add(passes ? uses[target].common : each.rounding.value_or(DType::f32));
  }
  return uses;
}

}  // namespace

std::vector<Rounding> later_roundings(const Graph& graph) {
  std::vector<Uses> uses(graph.value_count());
  std::vector<Rounding> roundings(graph.value_count());
  std::vector<bool> is_read(graph.value_count(), false);
  for (const ValueId value : graph.outputs) uses[value].add(DType::f32);
  for (const Update& update : graph.updates) uses[update.value].add(DType::f32);
  for (const Node& node : std::views::reverse(graph.nodes)) {
    const auto* copy = op_as<Copy>(node);
    const auto* fused = op_as<Fused>(node);
    const std::optional<DType> rounding = copy == nullptr ? std::nullopt : copy->rounding;
    std::vector<Uses> own(node.operands.size(), {rounding.value_or(DType::f32)});
    if (fused != nullptr) own = uses_in(fused->code, node, uses);
    if (op_as<ViewOp>(node) != nullptr) own = {uses[node.results[0]]};
    for (int i = 0; i < count_of(node.operands); ++i) {
      const ValueId operand = node.operands[i];
      uses[operand].add(own[i].common);
      roundings[operand].next = is_read[operand] ? std::nullopt : rounding;
      is_read[operand] = true;
    }
  }
  for (ValueId value = 0; value < graph.value_count(); ++value) {
    if (uses[value].common != DType::f32) roundings[value].eventual = uses[value].common;
  }
  return roundings;
}

}  // namespace tilewise
