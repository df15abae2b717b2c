#include "compiler/simplify.hpp"

#include "ops/composite.hpp"
#include "ops/convert.hpp"
#include "ops/map.hpp"
#include "ops/parameter.hpp"
#include "ops/reshape.hpp"

namespace tilewise {
namespace {

/// Every type holds 0 and 1, so a mask that is converted again is converted from its source. A
/// comparison that becomes a boolean and then a float can then fuse with its readers.
void shorten_mask_conversions(Graph& graph) {
  std::vector<ValueId> sources(graph.value_count(), no_value);
  for (Node& node : graph.nodes) {
    const ValueId result = node.results[0];
    const auto* map = op_as<Map>(node);
    const auto* copy = op_as<Copy>(node);
    if (copy != nullptr && !copy->rounding && sources[node.operands[0]] != no_value) {
      sources[result] = node.operands[0] = sources[node.operands[0]];
      if (graph.type(result) == graph.type(sources[result]))
        node.op = std::make_shared<Composite>(nullptr);
    } else if (graph.type(result).dtype == DType::boolean ||
               (map != nullptr && map->formula.is_predicate())) {
      sources[result] = result;
    }
  }
}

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

/// A reshaped input is read in its new shape, and so straight into the tiles that need it, if that
/// keeps its samples apart.
void fold_reshapes(Graph& graph) {
  std::vector<const Node*> producers(graph.value_count());
  for (Node& node : graph.nodes) {
    for (const ValueId result : node.results) producers[result] = &node;
    if (op_as<Reshape>(node) == nullptr) continue;
    const Node& producer = *producers[node.operands[0]];
    const Shape& from = graph.shape(node.operands[0]);
    const Shape& to = graph.shape(node.results[0]);
    const bool keeps_samples = from.empty() || (to.size() > 1 && to[0] == from[0]);
    if (op_as<Reshape>(producer) != nullptr || (is_fed_on_demand(producer) && keeps_samples)) {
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
  shorten_mask_conversions(graph);
  remove_composites(graph);
  fold_reshapes(graph);
  remove_dead_nodes(graph);
}

}  // namespace tilewise
