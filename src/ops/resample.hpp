#pragma once

#include "geometry/resampling.hpp"
#include "ir/op.hpp"

namespace tilewise {

/// Interpolates or extends one axis. The adjoint hands each entry back to the inputs of its blend.
class Resample final : public Op {
 public:
  Resample(int along, Resampling how, bool is_adjoint)
      : axis(along), resampling(how), adjoint(is_adjoint) {}

  std::string describe() const override;
  Signature signature(const NodeTypes& types) const override;
  Values gradients(const Backward& node) const override;
  void evaluate(const NodeTypes& types, std::span<const Array> operands,
                std::span<Array> results) const override;

  const int axis;
  const Resampling resampling;
  const bool adjoint;
};

/// `extent` is a multiple of the input's for `nearest`. A reflection is shorter than the input.
Value resample(Value x, int axis, Resampling::Rule rule, Index extent, Index before = 0);

}  // namespace tilewise
