#include "compiler/order.hpp"

#include <functional>

#include "ir/op.hpp"

namespace tilewise {

void sink_views(Graph& graph) {
  std::vector<const Node*> waiting(graph.value_count(), nullptr);
  std::vector<Node> ordered;
  const std::function<void(ValueId, Phase)> show = [&](ValueId value, Phase phase) {
    const Node* view = std::exchange(waiting[value], nullptr);
    if (view == nullptr) return;
    show(view->operands[0], phase);
    ordered.push_back(*view);
    ordered.back().phase = phase;
  };
  std::vector<ValueId> due = graph.due_at_yield();
  const auto show_due = [&] {
    for (const ValueId value : std::exchange(due, {})) show(value, Phase::forward);
  };
  for (const Node& node : graph.nodes) {
    if (node.phase != Phase::forward) show_due();
    if (op_as<ViewOp>(node) != nullptr) {
      waiting[node.results[0]] = &node;
      continue;
    }
    for (const ValueId value : node.operands) show(value, node.phase);
    ordered.push_back(node);
  }
  show_due();
  for (ValueId value = 0; value < graph.value_count(); ++value) show(value, Phase::update);
  graph.nodes = std::move(ordered);
}

}  // namespace tilewise
