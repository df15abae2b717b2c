#pragma once

#include "geometry/resampling.hpp"
#include "ir/op.hpp"

namespace tilewise {

/// Interpolates or extends one axis. The adjoint adds each entry to its taps, with their weights.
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

/// By `Resampling::Rule`.
inline constexpr std::array resampling_rule_names = {
    "repeat",           "reflect", "replicate",          "nearest",
    "nearest_exact",    "linear",  "linear_by_corners",  "cubic",
    "cubic_by_corners", "area",    "antialiased_linear", "antialiased_cubic"};

/// Gives `axis` a new extent. `before` and `factor` are those of `Resampling`. Integers and
/// booleans take only the rules that select.
Value resample(Value x, int axis, Resampling::Rule rule, Index extent, Index before = 0,
               double factor = 0);

}  // namespace tilewise
