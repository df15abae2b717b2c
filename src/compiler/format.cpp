#include "compiler/format.hpp"

#include "ops/parameter.hpp"

namespace tilewise {

FormatPlan choose_formats(const Graph& graph, const Backend& backend) {
  FormatPlan plan{{}, std::vector<AxisOrder>(graph.value_count())};
  const auto liked_order = [&](ValueId value) {
    while (plan.orders[value].empty() && graph.hints[value].like != no_value) {
      value = graph.hints[value].like;
    }
    return plan.orders[value];
  };
  for (const Node& node : graph.nodes) {
    const NodeTypes types(graph, node);
    const std::vector<AxisOrder> present = select(plan.orders, node.operands);
    Formats formats;
    if (op_as<Parameter>(node) != nullptr) {
      formats.results = {row_major_order(count_of(types.result()))};
    } else if (const auto* view = op_as<ViewOp>(node)) {
      const auto [operand, result] = view->orders(types, present[0]);
      formats = {{operand}, {result}};
    } else {
      formats = backend.formats(*node.op, types, present, liked_order(node.results[0]));
    }
    for (int i = 0; i < count_of(node.results); ++i) {
      plan.orders[node.results[i]] = formats.results[i];
    }
    plan.nodes.push_back(std::move(formats));
  }
  return plan;
}

}  // namespace tilewise
