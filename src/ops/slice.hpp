#pragma once

#include "ir/op.hpp"

namespace tilewise {

class Slice final : public ViewOp {
 public:
  Slice(int along, Index first) : axis(along), start(first) {}
  std::string describe() const override;
  Signature signature(const NodeTypes& types) const override;
  Values gradients(const Backward& node) const override;
  void evaluate(const NodeTypes& types, std::span<const Array> operands,
                std::span<Array> results) const override;
  Orders orders(const NodeTypes&, const AxisOrder& operand) const override {
    return {operand, operand};
  }
  std::optional<Strides> strides(const NodeTypes&, const Layout& operand,
                                 const Box&) const override {
    return operand.strides;
  }
  Box shown(const Box& operand, const Box& result) const override;

  const int axis;
  const Index start;
};

/// The entries of `x` whose coordinate along `axis` lies in `range`.
Value slice(Value x, int axis, Interval range);

/// The tensor of which `parts` are all the slices along an axis, in order, or else none.
Value whole_of_slices(const Values& parts, int axis);

}  // namespace tilewise
