#pragma once

#include "ir/op.hpp"

namespace tilewise {

/// Concatenates its operands along an axis, with zeros in any gaps.
class Concat final : public Op {
 public:
  Concat(int along, std::vector<Index> offsets) : axis(along), starts(std::move(offsets)) {}
  std::string describe() const override;
  Signature signature(const NodeTypes& types) const override;
  Values gradients(const Backward& node) const override;
  void evaluate(const NodeTypes& types, std::span<const Array> operands,
                std::span<Array> results) const override;

  const int axis;
  /// Where each operand begins in the result.
  const std::vector<Index> starts;
};

Value concat(const Values& parts, int axis);

/// `x`, with `before` zeros ahead of it along `axis` and enough after it to reach `extent`.
Value pad(Value x, int axis, Index before, Index extent);

}  // namespace tilewise
