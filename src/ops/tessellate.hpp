#pragma once

#include "ir/op.hpp"

namespace tilewise {

/// Repeats a pattern: `y[j] = x[j mod x.shape]`. The adjoint adds each `y[j]` to that entry of `x`.
class Tessellate final : public Op {
 public:
  explicit Tessellate(bool is_adjoint) : adjoint(is_adjoint) {}
  std::string describe() const override { return adjoint ? "tessellate_adjoint" : "tessellate"; }
  Signature signature(const NodeTypes& types) const override;
  Values gradients(const Backward& node) const override;
  void evaluate(const NodeTypes& types, std::span<const Array> operands,
                std::span<Array> results) const override;

  const Shape& pattern_shape(const NodeTypes& types) const {
    return adjoint ? types.result() : types.operand();
  }
  const Shape& tiled_shape(const NodeTypes& types) const {
    return adjoint ? types.operand() : types.result();
  }

  const bool adjoint;
};

/// `shape` has the rank of `x`. Its extents may be smaller than, or not multiples of, those of `x`.
Value tessellate(Value x, const Shape& shape);

}  // namespace tilewise
