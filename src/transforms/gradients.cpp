#include "transforms/gradients.hpp"

#include "base/error.hpp"
#include "ops/generate.hpp"
#include "ops/map.hpp"

namespace tilewise {
namespace {

/// For each value, whether it depends on a target through floats alone.
std::vector<bool> influenced_by(const Graph& graph, const Values& targets) {
  std::vector<bool> influenced(graph.value_count(), false);
  for (const Value target : targets) influenced[target.id()] = true;
  for (const Node& node : graph.nodes) {
    if (std::ranges::any_of(node.operands, [&](ValueId value) { return influenced[value]; })) {
      for (const ValueId value : node.results)
        influenced[value] = influenced[value] || is_floating(graph.type(value).dtype);
    }
  }
  return influenced;
}

/// Hints that a gradient be sharded like its value.
Value placed_like(Value gradient, Value value) {
  ensure(gradient.type() == value.type(), "a gradient's type differs from its value's");
  Hint& hint = value.graph().hints[gradient.id()];
  // A custom gradient may be an earlier value, and hints must form no cycle.
  if (hint.empty() && gradient.id() > value.id()) hint.like = value.id();
  return gradient;
}

}  // namespace

Values gradients(Value objective, const Values& targets) {
  objective.graph().current_phase = Phase::backward;
  return gradients({objective}, {constant(objective.graph(), 1, objective.type())}, targets);
}

Values gradients(const Values& outputs, const Values& output_gradients, const Values& targets) {
  ensure(!outputs.empty() && outputs.size() == output_gradients.size(),
         "each output needs one gradient");
  Graph& graph = outputs[0].graph();
  const int outer_origin = graph.current_origin;
  const std::vector<bool> influenced = influenced_by(graph, targets);
  const std::vector<Node> forward = graph.nodes;
  graph.current_phase = Phase::backward;
  Values totals(graph.value_count());
  const auto accumulate = [&](Value value, Value gradient) {
    const Value term = placed_like(gradient, value);
    Value& total = totals[value.id()];
    total = total ? placed_like(total + term, value) : term;
  };
  for (int i = 0; i < count_of(outputs); ++i) accumulate(outputs[i], output_gradients[i]);

  for (auto node = forward.rbegin(); node != forward.rend(); ++node) {
    const ValueId y = node->results[0];
    if (!totals[y] || !influenced[y] || node->operands.empty()) continue;
    graph.current_origin = node->origin;
    Backward backward{{}, {graph, y}, totals[y]};
    for (const ValueId value : node->operands) {
      backward.operands.emplace_back(graph, value);
      backward.is_needed.push_back(influenced[value]);
    }
    for (const ValueId value : std::span(node->results).subspan(1))
      backward.other_results.emplace_back(graph, value);
    const Values terms = node->op->gradients(backward);
    for (int i = 0; i < count_of(terms); ++i) {
      const Value operand = backward.operands[i];
      if (terms[i] && influenced[operand.id()]) accumulate(operand, terms[i]);
    }
  }

  graph.current_origin = outer_origin;
  Values results;
  for (const Value target : targets) {
    const Value total = totals[target.id()];
    results.push_back(total ? total : constant(graph, 0, target.type()));
  }
  return results;
}

}  // namespace tilewise
