#pragma once

#include "ir/op.hpp"

namespace tilewise {

/// Copies a tensor into the result's type and layout.
class Copy final : public Op {
 public:
  explicit Copy(std::optional<DType> narrow = std::nullopt, bool rounds_both = false)
      : rounding(narrow), rounds_gradient(rounds_both) {}
  std::string describe() const override;
  Signature signature(const NodeTypes& types) const override;
  Values gradients(const Backward& node) const override;
  void evaluate(const NodeTypes&, std::span<const Array> operands,
                std::span<Array> results) const override;

  /// If set, the narrow type that the float result must be stored in.
  const std::optional<DType> rounding;
  const bool rounds_gradient;
};

/// The nearest number of a narrow type. Ties go to even.
double nearest(double number, DType narrow);

/// Converts as `converted` in scalar/integers.inc does.
Value convert(Value x, DType dtype);
/// Converts to the compute type. Only copies and views take small integers, so every other builder
/// widens those first.
inline Value widen(Value x) { return convert(x, widened(x.dtype())); }
/// Converts integers and booleans to `i64`, in which their sums and products are taken.
inline Value widen_for_sums(Value x) { return is_floating(x.dtype()) ? x : convert(x, DType::i64); }
/// Rounds to a narrow type and returns floats. The gradient is straight-through, or rounded too.
Value rounded(Value x, DType narrow, bool rounds_gradient = false);

}  // namespace tilewise
