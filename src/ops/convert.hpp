#pragma once

#include "ir/op.hpp"

namespace tilewise {

/// The same entries, in the result's type and layout.
class Copy final : public Op {
 public:
  explicit Copy(std::optional<DType> narrow = std::nullopt) : rounding(narrow) {}
  std::string describe() const override;
  Signature signature(const NodeTypes& types) const override;
  Values gradients(const Backward& node) const override;
  void evaluate(const NodeTypes&, std::span<const Array> operands,
                std::span<Array> results) const override;

  /// The narrow type that a result of floats must be stored in.
  const std::optional<DType> rounding;
};

Value convert(Value x, DType dtype);
/// The nearest numbers of a narrow type, as floats. The gradient takes no notice.
Value rounded(Value x, DType narrow);

}  // namespace tilewise
