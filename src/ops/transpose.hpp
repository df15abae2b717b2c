#pragma once

#include "ir/op.hpp"

namespace tilewise {

class Transpose final : public ViewOp {
 public:
  explicit Transpose(Axes order) : axes(std::move(order)) {}
  std::string describe() const override;
  Signature signature(const NodeTypes& types) const override;
  Values gradients(const Backward& node) const override;
  void evaluate(const NodeTypes& types, std::span<const Array> operands,
                std::span<Array> results) const override;
  Orders orders(const NodeTypes& types, const AxisOrder& operand) const override;
  std::optional<Strides> strides(const NodeTypes& types, const Layout& operand,
                                 const Box& result) const override;

  const Axes axes;
};

/// Axis j of the result is axis `axes[j]` of `x`.
Value transpose(Value x, const Axes& axes);

}  // namespace tilewise
