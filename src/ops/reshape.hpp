#pragma once

#include "ir/op.hpp"

namespace tilewise {

/// The same entries in the same row-major order.
class Reshape final : public ViewOp {
 public:
  std::string describe() const override { return "reshape"; }
  Signature signature(const NodeTypes& types) const override;
  Values gradients(const Backward& node) const override;
  void evaluate(const NodeTypes&, std::span<const Array> operands,
                std::span<Array> results) const override;
  Orders orders(const NodeTypes& types, const AxisOrder& operand) const override;
  std::optional<Strides> strides(const NodeTypes& types, const Layout& operand,
                                 const Box& result) const override;
};

Value reshape(Value x, const Shape& shape);
/// Reshapes a vector to broadcast along axis 1 of `batch`.
Value per_channel(Value vector, Value batch);
/// Keeps the sample axis.
Value reshape_samples(Value x, const Shape& sample_shape);

}  // namespace tilewise
