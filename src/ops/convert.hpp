#pragma once

#include "ir/op.hpp"

namespace tilewise {

/// The same entries, in the result's type and layout.
class Copy final : public Op {
 public:
  std::string describe() const override { return "copy"; }
  Signature signature(const NodeTypes& types) const override;
  Values gradients(const Backward& node) const override;
  void evaluate(const NodeTypes&, std::span<const Array> operands,
                std::span<Array> results) const override;
};

Value convert(Value x, DType dtype);

}  // namespace tilewise
