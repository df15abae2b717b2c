#include "ops/reference.hpp"

#include "base/error.hpp"
#include "ops/parameter.hpp"

namespace tilewise {

std::vector<Array> run_reference(const Graph& graph, Bindings& bindings) {
  std::vector<Array> values(graph.value_count());
  std::vector<std::string> names(graph.value_count());
  for (const Node& node : graph.nodes) {
    const NodeTypes types(graph, node);
    std::vector<Array> results;
    for (const Type& type : types.results) results.emplace_back(type.shape);
    if (const auto* state = op_as<Variable>(node)) {
      bindings.try_emplace(state->name, types.result(), state->initial);
    }
    const auto* parameter = op_as<Parameter>(node);
    if (parameter != nullptr && bindings.contains(parameter->name)) {
      names[node.results[0]] = parameter->name;
      results[0].values = bindings[parameter->name].values;
      ensure(std::ssize(results[0].values) == entries(types.result()),
             "a binding has a wrong size");
    } else {
      node.op->evaluate(types, select(values, node.operands), results);
    }
    for (int i = 0; i < count_of(results); ++i) values[node.results[i]] = std::move(results[i]);
  }
  for (const auto [variable, value] : graph.updates) bindings[names[variable]] = values[value];
  return select(values, graph.outputs);
}

}  // namespace tilewise
