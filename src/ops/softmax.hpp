#pragma once

#include "ops/composite.hpp"

namespace tilewise {

/// The composite of a softmax without a floor. Its second operand is the softmax's argument.
class Softmax final : public Composite {
 public:
  Softmax(GradientRule rule, Axes along) : Composite(std::move(rule)), axes(std::move(along)) {}

  const Axes axes;
};

class LogSoftmax final : public Composite {
 public:
  using Composite::Composite;
};

/// Clamps the result to at least `floor`. The gradient ignores the clamp.
Value softmax(Value x, const Axes& axes, double floor = 0);

Value log_softmax(Value x, const Axes& axes);

}  // namespace tilewise
