#include "compiler/simplify.hpp"

#include "ops/composite.hpp"
#include "ops/parameter.hpp"
#include "ops/reshape.hpp"

namespace tilewise {
namespace {

void remove_composites(Graph& graph) {
  std::vector<ValueId> stand_in = axis_range(0, graph.value_count());
  for (Node& node : graph.nodes) {
    node.operands = select(stand_in, node.operands);
    if (op_as<Composite>(node) == nullptr) continue;
    const ValueId inner = node.operands[0];
    stand_in[node.results[0]] = inner;
    graph.hints[inner].is_batch |= graph.hints[node.results[0]].is_batch;
  }
  for (Hint& hint : graph.hints) {
    if (hint.like != no_value) hint.like = stand_in[hint.like];
  }
  for (Origin& origin : graph.origins) {
    if (origin.output != no_value) origin.output = stand_in[origin.output];
  }
  graph.outputs = select(stand_in, graph.outputs);
  for (Update& update : graph.updates) update.value = stand_in[update.value];
}

/// A reshaped input is read in its new shape, and so straight into the tiles that need it.
void fold_reshapes(Graph& graph) {
  std::vector<const Node*> producers(graph.value_count());
  for (Node& node : graph.nodes) {
    producers[node.results[0]] = &node;
    if (op_as<Reshape>(node) == nullptr) continue;
    const Node& producer = *producers[node.operands[0]];
    if (op_as<Reshape>(producer) != nullptr || op_as<Input>(producer) != nullptr) {
      node.op = producer.op;
      node.operands = producer.operands;
    }
  }
}

}  // namespace

void remove_dead_nodes(Graph& graph) {
  std::vector<bool> live(graph.value_count(), false);
  for (const ValueId value : graph.outputs) live[value] = true;
  for (const auto [variable, value] : graph.updates) live[variable] = live[value] = true;
  const auto is_dead = [&](const Node& node) {
    return std::ranges::none_of(node.results, [&](ValueId value) { return live[value]; });
  };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (is_dead(*node)) continue;
    for (const ValueId value : node->operands) live[value] = true;
  }
  std::erase_if(graph.nodes, is_dead);
}

void simplify(Graph& graph) {
  remove_composites(graph);
  fold_reshapes(graph);
  remove_dead_nodes(graph);
}

}  // namespace tilewise
