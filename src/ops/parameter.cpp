#include "ops/parameter.hpp"

#include "base/error.hpp"

namespace tilewise {

Signature Parameter::signature(const NodeTypes& types) const {
  return {types.result(), {}, {entrywise(types.result(), types.result())}};
}

void Parameter::evaluate(const NodeTypes&, std::span<const Array>, std::span<Array>) const {
  internal_error(fmt::format("no value is bound to '{}'", name));
}

std::string Input::describe() const { return fmt::format("input '{}'", name); }
std::string Variable::describe() const { return fmt::format("variable '{}'", name); }

bool is_fed_on_demand(const Node& node) {
  const auto* source = op_as<Input>(node);
  return source != nullptr && !source->sharding;
}

Value input(Graph& graph, std::string name, Type type) {
  return graph.add(std::make_shared<Input>(std::move(name)), {}, std::move(type));
}

Value variable(Graph& graph, std::string name, Type type, double initial, Storage storage) {
  return graph.add(std::make_shared<Variable>(std::move(name), initial, std::move(storage)), {},
                   std::move(type));
}

}  // namespace tilewise
