#include "ops/composite.hpp"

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

}  // namespace tilewise
