#pragma once

#include <functional>

#include "ir/op.hpp"

namespace tilewise {

/// Returns the gradient of each of a composite's inputs, given the gradient of its result.
using GradientRule = std::function<Values(Value dy)>;

/// An identity on the first operand, with a custom gradient for the other operands, from which the
/// first was computed. The compiler removes the node after differentiation.
class Composite : public Op {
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

/// Returns `y` with a custom gradient, for when that is cheaper or more stable than autodiff's.
Value with_gradient(Value y, const Values& inputs, GradientRule rule);

Value stop_gradient(Value x);

/// The entries of `x`, whose gradient goes to `source` instead.
Value straight_through(Value x, Value source);

/// Returns `y` with a custom gradient that the graph already has: `gradients`, one for each of
/// `inputs`, were computed from `placeholder`, which stands for the gradient of `y`.
Value with_traced_gradient(Value y, const Values& inputs, Value placeholder,
                           const Values& gradients);

}  // namespace tilewise
