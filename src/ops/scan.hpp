#pragma once

#include "ir/op.hpp"
#include "scalar/integers.hpp"

namespace tilewise {

#include "scalar/scan.inc"

/// An inclusive scan along one axis, which is never sharded. Floats accumulate in double.
class PrefixScan final : public Op {
 public:
  PrefixScan(ScanKind how, int along, bool from_the_end)
      : kind(how), axis(along), reverses(from_the_end) {}
  std::string describe() const override;
  Signature signature(const NodeTypes& types) const override;
  Values gradients(const Backward& node) const override;
  void evaluate(const NodeTypes& types, std::span<const Array> operands,
                std::span<Array> results) const override;
  bool may_overwrite(int /*result*/, int /*operand*/) const override { return true; }

  const ScanKind kind;
  const int axis;
  const bool reverses;
};

// Sums and products of integers and booleans are `i64`.

/// With `reverses`, each entry is added to those after it.
Value cumsum(Value x, int axis, bool reverses = false);
Value cumprod(Value x, int axis);
/// The last of equal maxima takes the gradient.
Value cummax(Value x, int axis);
/// Where each entry of `cummax` came from, as `i64`.
Value cummax_indices(Value x, int axis);

}  // namespace tilewise
