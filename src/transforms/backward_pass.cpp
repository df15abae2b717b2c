#include "transforms/backward_pass.hpp"

#include "base/error.hpp"
#include "ops/parameter.hpp"
#include "transforms/gradients.hpp"

namespace tilewise {

std::string output_gradient_name(int index) { return fmt::format("gradient of output {}", index); }

void add_backward_pass(Graph& graph, const Names& differentiable) {
  std::multimap<std::string, Value> parameters;
  for (Node& node : graph.nodes) {
    node.phase = Phase::forward;
    if (const auto* parameter = op_as<Parameter>(node))
      parameters.emplace(parameter->name, Value(graph, node.results[0]));
  }
  Values targets;
  for (const std::string& name : differentiable) {
    ensure(parameters.contains(name), "a differentiable tensor is not in the graph");
    targets.push_back(parameters.find(name)->second);
    if (const DType dtype = targets.back().dtype(); !is_floating(dtype))
      reject("'{}' is {}, and only floats are differentiable.", name, name_of(dtype));
    if (parameters.count(name) > 1)
      reject("'{}' is differentiable, but the graph declares it twice. Use one value for it.",
             name);
  }

  Yield& yield = graph.yield.emplace(count_of(graph.outputs));
  graph.current_phase = Phase::backward;
  graph.current_origin = 0;
  Values outputs;
  Values output_gradients;
  for (int i = 0; i < yield.outputs; ++i) {
    const Value output(graph, graph.outputs[i]);
    if (!is_floating(output.dtype())) continue;
    const std::string name = output_gradient_name(i);
    if (parameters.contains(name)) reject("the name '{}' is reserved.", name);
    const std::optional<Split> split = graph.output_shardings.contains(i)
                                           ? std::optional(graph.output_shardings[i])
                                           : std::nullopt;
    yield.late_inputs.insert(name);
    outputs.push_back(output);
    output_gradients.push_back(graph.add(std::make_shared<Input>(name, split), {}, output.type()));
  }
  if (outputs.empty()) reject("the graph has no output of floats, so nothing is differentiable.");
  for (const Value gradient : gradients(outputs, output_gradients, targets)) graph.output(gradient);
}

}  // namespace tilewise
