#pragma once

#include "ir/op.hpp"
#include "ops/windowed.hpp"

namespace tilewise {

/// `max` ignores padding. `average` counts padding as zeros; `average_inside` excludes it.
enum class PoolMode : std::uint8_t { max, average, average_inside };

/// Pooling of `x` to `y`, or its adjoint from `dy` to `dx`. The adjoint of max pooling takes `x` as
/// its second operand, and routes each gradient to the window's first maximum.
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
