#include "ir/graph.hpp"

#include "base/error.hpp"

namespace tilewise {

Graph::Graph(const Graph& other)
    : nodes(other.nodes),
      hints(other.hints),
      origins(other.origins),
      current_origin(other.current_origin),
      current_phase(other.current_phase),
      outputs(other.outputs),
      gathers_outputs(other.gathers_outputs),
      updates(other.updates),
      types_(other.types_) {}

Graph::Graph(Graph&& other) noexcept
    : nodes(std::move(other.nodes)),
      hints(std::move(other.hints)),
      origins(std::move(other.origins)),
      current_origin(other.current_origin),
      current_phase(other.current_phase),
      outputs(std::move(other.outputs)),
      gathers_outputs(other.gathers_outputs),
      updates(std::move(other.updates)),
      types_(std::move(other.types_)),
      address_(std::move(other.address_)) {
  *address_ = this;
}

Value Graph::add(std::shared_ptr<const Op> op, const Values& operands, Type type) {
  if (!is_within_limits(type.shape)) {
    reject("a tensor of shape {} passes the limit of 2^48 entries", format_shape(type.shape));
  }
  const ValueId result = value_count();
  Node node{std::move(op), {}, {result}, current_origin, current_phase};
  for (const Value operand : operands) {
    ensure(operand && &operand.graph() == this, "an operand belongs to another graph");
    node.operands.push_back(operand.id());
  }
  types_.push_back(std::make_shared<const Type>(std::move(type)));
  hints.emplace_back();
  nodes.push_back(std::move(node));
  return {*this, result};
}

ValueId Graph::add_twin(ValueId original) {
  types_.push_back(types_[original]);
  hints.push_back(hints[original].empty() ? Hint{.like = original} : hints[original]);
  return value_count() - 1;
}

void Graph::begin_origin(Origin origin) {
  current_origin = count_of(origins);
  origins.push_back(std::move(origin));
}

}  // namespace tilewise
