#include "ops/composite.hpp"

#include "base/error.hpp"

namespace tilewise {

Signature Composite::signature(const NodeTypes& types) const {
  Signature signature{{}, {}, {Accesses(types.result().size())}};
  for (const Type& type : types.operands) signature.operands.emplace_back(type.shape.size());
  return signature;
}

Values Composite::gradients(const Backward& node) const {
  return joined(Values(1), rule_(node.dy));
}

void Composite::evaluate(const NodeTypes&, std::span<const Array> operands,
                         std::span<Array> results) const {
  results[0] = operands[0];
}

Value with_gradient(Value y, const Values& inputs, GradientRule rule) {
  return y.graph().add(std::make_shared<Composite>(std::move(rule)), joined({y}, inputs), y.type());
}

Value stop_gradient(Value x) {
  return with_gradient(x, {}, [](Value) { return Values(); });
}

Value straight_through(Value x, Value source) {
  if (x.type() != source.type()) reject("the two tensors differ in type or in shape.");
  return with_gradient(x, {source}, [](Value dy) { return Values{dy}; });
}

Value with_traced_gradient(Value y, const Values& inputs, Value placeholder,
                           const Values& gradients) {
  if (placeholder.type() != y.type() ||
      !std::ranges::equal(inputs, gradients, {}, &Value::type, &Value::type))
    reject("each gradient needs the type and the shape of its tensor.");
  const int known = count_of(y.graph().nodes);
  return with_gradient(y, inputs, [=](Value dy) {
    Graph& graph = dy.graph();
    std::map<ValueId, Value> copies = {{placeholder.id(), dy}};
    const auto copy_of = [&](ValueId id) {
      return copies.contains(id) ? copies[id] : Value(graph, id);
    };
    for (int n = 0; n < known; ++n) {
      if (std::ranges::none_of(graph.nodes[n].operands,
                               [&](ValueId id) { return copies.contains(id); }))
        continue;
      const Node node = graph.nodes[n];
      Values operands;
      std::ranges::transform(node.operands, std::back_inserter(operands), copy_of);
      for (int i = 0; const Value copy :
                      graph.add_with_results(node.op, operands, NodeTypes(graph, node).results))
        copies[node.results[i++]] = copy;
    }
    Values found;
    std::ranges::transform(gradients, std::back_inserter(found), copy_of, &Value::id);
    return found;
  });
}

}  // namespace tilewise
