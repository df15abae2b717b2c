#include "ops/transpose.hpp"

#include "base/error.hpp"

namespace tilewise {

std::string Transpose::describe() const { return fmt::format("transpose{}", axes); }

Signature Transpose::signature(const NodeTypes& types) const {
  const Accesses in_order = entrywise(types.operand(), types.operand());
  return {types.operand(), {in_order}, {select(in_order, axes)}};
}

Values Transpose::gradients(const Backward& node) const {
  return {transpose(node.dy, inverse(axes))};
}

void Transpose::evaluate(const NodeTypes& types, std::span<const Array> operands,
                         std::span<Array> results) const {
  for_each_position(types.operand(),
                    [&](const Position& at) { results[0][select(at, axes)] = operands[0][at]; });
}

ViewOp::Orders Transpose::orders(const NodeTypes&, const AxisOrder& operand) const {
  return {operand, select(inverse(axes), operand)};
}

std::optional<Strides> Transpose::strides(const NodeTypes&, const Layout& operand,
                                          const Box&) const {
  return select(operand.strides, axes);
}

Value transpose(Value x, const Axes& axes) {
  if (count_of(axes) != x.rank() || !is_permutation(axes))
    reject("{} is not a permutation of the axes of the shape {}.", axes, x.shape());
  if (std::ranges::is_sorted(axes)) return x;
  return x.graph().add(std::make_shared<Transpose>(axes), {x},
                       {x.dtype(), select(x.shape(), axes)});
}

}  // namespace tilewise
