#include "ops/convert.hpp"

namespace tilewise {

Signature Copy::signature(const NodeTypes& types) const {
  const Accesses same = entrywise(types.result(), types.result());
  return {types.result(), {same}, {same}};
}

Values Copy::gradients(const Backward& node) const {
  return {convert(node.dy, node.operands[0].dtype())};
}

void Copy::evaluate(const NodeTypes&, std::span<const Array> operands,
                    std::span<Array> results) const {
  results[0] = operands[0];
}

Value convert(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return x.graph().add(std::make_shared<Copy>(), {x}, {dtype, x.shape()});
}

}  // namespace tilewise
