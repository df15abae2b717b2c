#include "ir/graph.hpp"

#include <algorithm>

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
      has_tensors_on_gpu(other.has_tensors_on_gpu),
      output_shardings(other.output_shardings),
      updates(other.updates),
      yield(other.yield),
      sharded_input(other.sharded_input),
      types_(other.types_) {}

Graph::Graph(Graph&& other) noexcept
    : nodes(std::move(other.nodes)),
      hints(std::move(other.hints)),
      origins(std::move(other.origins)),
      current_origin(other.current_origin),
      current_phase(other.current_phase),
      outputs(std::move(other.outputs)),
      gathers_outputs(other.gathers_outputs),
      has_tensors_on_gpu(other.has_tensors_on_gpu),
      output_shardings(std::move(other.output_shardings)),
      updates(std::move(other.updates)),
      yield(std::move(other.yield)),
      sharded_input(std::move(other.sharded_input)),
      types_(std::move(other.types_)),
      address_(std::move(other.address_)) {
  *address_ = this;
}

Value Graph::add(std::shared_ptr<const Op> op, const Values& operands, Type type) {
  return add_with_results(std::move(op), operands, {std::move(type)})[0];
}

Values Graph::add_with_results(std::shared_ptr<const Op> op, const Values& operands,
                               std::vector<Type> types) {
  for (const auto& [dtype, shape] : types) {
    if (std::ranges::any_of(shape, [](Index extent) { return extent < 0; }))
      reject("the shape {} has a negative extent.", shape);
    if (!is_within_limits(shape))
      reject("a tensor of shape {} passes the limit of 2^48 entries", format_shape(shape));
    if (is_narrow(dtype))
      reject("{} only stores floats, and is not the type of a tensor.", name_of(dtype));
  }
  Node node{std::move(op), {}, {}, current_origin, current_phase};
  for (const Value operand : operands) {
    ensure(operand && &operand.graph() == this, "an operand belongs to another graph");
    node.operands.push_back(operand.id());
  }
  Values results;
  for (Type& type : types) {
    node.results.push_back(results.emplace_back(*this, value_count()).id());
    types_.push_back(std::make_shared<const Type>(std::move(type)));
    hints.emplace_back();
  }
  nodes.push_back(std::move(node));
  return results;
}

const Node& Graph::producer(ValueId value) const {
  const auto found = std::ranges::lower_bound(nodes, value, {},
                                              [](const Node& node) { return node.results.back(); });
  ensure(found != nodes.end() && found->results[0] <= value, "a value has no producer");
  return *found;
}

ValueId Graph::add_twin(ValueId original) {
  types_.push_back(types_[original]);
  hints.push_back(hints[original].empty() ? Hint{.like = original} : hints[original]);
  return value_count() - 1;
}

std::vector<ValueId> Graph::due_at_yield() const {
  if (!yield) return {};
  std::vector<ValueId> due(outputs.begin(), outputs.begin() + yield->outputs);
  for (const Update& update : updates) due.push_back(update.value);
  return due;
}

int Graph::yield_position() const {
  const auto is_forward = [](const Node& node) { return node.phase == Phase::forward; };
  return static_cast<int>(std::ranges::find_if_not(nodes, is_forward) - nodes.begin());
}

void Graph::begin_origin(Origin origin) {
  current_origin = count_of(origins);
  origins.push_back(std::move(origin));
}

}  // namespace tilewise
