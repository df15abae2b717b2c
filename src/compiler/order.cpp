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
  for (const Node& node : graph.nodes) {
    if (op_as<ViewOp>(node) != nullptr) {
      waiting[node.results[0]] = &node;
      continue;
    }
    for (const ValueId value : node.operands) show(value, node.phase);
    ordered.push_back(node);
  }
  for (ValueId value = 0; value < graph.value_count(); ++value) show(value, Phase::update);
  graph.nodes = std::move(ordered);
}

void sink_expansions(Program& program) {
  const std::vector<Step>& all = program.steps;
  const auto computes = [](const Step& step) {
    return std::holds_alternative<steps::Compute>(step.action);
  };
  const auto meet = [](const std::vector<Tile>& some, const std::vector<Tile>& others) {
    return std::ranges::find_first_of(some, others, {}, &Tile::buffer, &Tile::buffer) != some.end();
  };
  // A step comes before those with a greater key.
  std::vector<int> keys(all.size());
  for (int i = count_of(all) - 1; i >= 0; --i) {
    keys[i] = 2 * i;
    const Step& step = all[i];
    if (!computes(step) ||
        bytes_of(step.writes) < std::max(2 * bytes_of(step.reads), Index{1} << 20))
      continue;
    const auto next = std::find_if(all.begin() + i + 1, all.end(), [&](const Step& later) {
      return meet(step.writes, later.reads) || meet(step.writes, later.writes) ||
             meet(step.reads, later.writes);
    });
    if (next != all.end() && computes(*next) && meet(step.writes, next->reads)) {
      keys[i] = 2 * static_cast<int>(next - all.begin()) - 1;
    }
  }
  std::vector<int> order = axis_range(0, count_of(all));
  std::ranges::stable_sort(order, {}, [&](int step) { return keys[step]; });
  program.select_steps(order);
}

}  // namespace tilewise
