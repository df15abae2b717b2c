#include "ir/printer.hpp"

#include <fmt/ranges.h>

#include "ir/op.hpp"

namespace tilewise {

std::string format_node(const Graph& graph, const Node& node) {
  std::vector<std::string> results;
  results.reserve(node.results.size());
  for (const ValueId value : node.results) {
    results.push_back(fmt::format("%{}: {}[{}]", value, name_of(graph.type(value).dtype),
                                  format_shape(graph.shape(value))));
  }
  std::string line = fmt::format("{} = {}", fmt::join(results, ", "), node.op->describe());
  if (!node.operands.empty()) line += fmt::format("(%{})", fmt::join(node.operands, ", %"));
  const std::string& layer = graph.origins[node.origin].name;
  return layer.empty() ? line : fmt::format("{}  # {}", line, layer);
}

std::string format_graph(const Graph& graph) {
  std::string text;
  for (const Node& node : graph.nodes) text += format_node(graph, node) + "\n";
  for (const ValueId value : graph.outputs) text += fmt::format("output %{}\n", value);
  for (const auto [variable, value] : graph.updates) {
    text += fmt::format("update %{} to %{}\n", variable, value);
  }
  return text;
}

}  // namespace tilewise
