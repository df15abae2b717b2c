#pragma once

#include <functional>

#include "ir/op.hpp"

namespace tilewise {

/// The gradient of each of a composite's inputs, given that of its result.
using GradientRule = std::function<Values(Value dy)>;

/// Passes its first operand on. The gradient goes by a rule to the others, which that operand was
/// computed from. The compiler removes the node once gradients are taken.
class Composite final : public Op {
 public:
  explicit Composite(GradientRule rule) : rule_(std::move(rule)) {}
  std::string describe() const override { return "composite"; }
  Signature signature(const NodeTypes& types) const override;
  Values gradients(const Backward& node) const override;
  void evaluate(const NodeTypes&, std::span<const Array> operands,
                std::span<Array> results) const override;

 private:
  GradientRule rule_;
};

/// `y`, with a gradient that is cheaper or more stable than the one its computation would give.
Value with_gradient(Value y, const Values& inputs, GradientRule rule);

Value stop_gradient(Value x);

}  // namespace tilewise
