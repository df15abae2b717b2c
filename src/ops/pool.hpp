#pragma once

#include "ir/op.hpp"
#include "ops/windowed.hpp"

namespace tilewise {

/// Padding never wins a maximum. `average` counts it as zeros; `average_inside` leaves it out.
enum class PoolMode : std::uint8_t { max, average, average_inside };

/// Pooling of `x` to `y`, or its adjoint from `dy` to `dx`. A maximum's adjoint takes `x` as its
/// second operand, and gives each gradient to the window's first greatest entry.
class Pool final : public Op {
 public:
  Pool(PoolMode kind, Windows spatial, bool is_adjoint)
      : mode(kind), windows(std::move(spatial)), adjoint(is_adjoint) {}
  std::string describe() const override;
  Signature signature(const NodeTypes& types) const override;
  Values gradients(const Backward& node) const override;
  void evaluate(const NodeTypes& types, std::span<const Array> operands,
                std::span<Array> results) const override;

  const PoolMode mode;
  const Windows windows;
  const bool adjoint;
};

/// Windows have no dilation, and less padding than their size.
Value pool(Value x, PoolMode mode, const Windows& windows);

}  // namespace tilewise
