#include "ir/graph.hpp"

#include "base/error.hpp"

namespace tilewise {

Value Graph::add(std::shared_ptr<const Op> op, const Values& operands, Type type) {
  if (!is_within_limits(type.shape)) {
    reject("a tensor of shape {} passes the limit of 2^48 entries", format_shape(type.shape));
  }
  const ValueId result = value_count();
  Node node{std::move(op), {}, {result}, current_origin};
  for (const Value operand : operands) {
    ensure(operand && &operand.graph() == this, "an operand belongs to another graph");
    node.operands.push_back(operand.id());
  }
  types_.push_back(std::make_shared<const Type>(std::move(type)));
  hints.emplace_back();
  nodes.push_back(std::move(node));
  return {*this, result};
}

void Graph::begin_origin(Origin origin) {
  current_origin = count_of(origins);
  origins.push_back(std::move(origin));
}

}  // namespace tilewise
