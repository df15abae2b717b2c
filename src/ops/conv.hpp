#pragma once

#include <array>

#include "ir/op.hpp"
#include "ops/windowed.hpp"

namespace tilewise {

/// Cross-correlation and its two adjoints. All three relate an image `x`, a filter `w` of shape
/// filters x (channels / groups) x window, and an output `y`: each computes one from the other two.
class Conv final : public Op {
 public:
  enum Role : std::uint8_t { x, w, y };

  Conv(Role result, Role layer_input, Windows spatial, Index channel_groups)
      : computes(result), input(layer_input), windows(std::move(spatial)), groups(channel_groups) {}

  std::string describe() const override;
  Signature signature(const NodeTypes& types) const override;
  Values gradients(const Backward& node) const override;
  void evaluate(const NodeTypes& types, std::span<const Array> operands,
                std::span<Array> results) const override;

  /// Reorders values for the two operands and the result into the order x, w, y.
  template <class T>
  std::array<T, 3> by_role(const T& first, const T& second, const T& result) const {
    if (computes == x) return {result, first, second};
    if (computes == w) return {first, result, second};
    return {first, second, result};
  }

  const Role computes;
  /// The layer's input, `x` or `y`. `channel` shards its channels, and `filter` the other's.
  const Role input;
  const Windows windows;
  const Index groups;
};

Value conv(Value x, Value w, const Windows& windows, Index groups = 1);

/// Transposed convolution of `y`: the adjoint of a convolution whose image has the given shape.
Value conv_transpose(Value y, Value w, const Shape& image, const Windows& windows,
                     Index groups = 1);

}  // namespace tilewise
