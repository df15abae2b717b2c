#pragma once

#include <cstdint>

#include "geometry/box.hpp"

namespace tilewise {

/// Along one axis, how each of `outputs` entries is a blend of one or two neighbouring inputs.
struct Resampling {
  enum class Rule : std::uint8_t {
    nearest,
    /// Both tensors' entries are cells that fill the same length.
    linear,
    /// Both tensors' first and last entries coincide.
    linear_by_corners,
    /// Padding that mirrors the inputs about their first and last entries.
    reflect,
    /// Padding that repeats those entries.
    replicate,
  };

  /// `(1 - weight) * x[input] + weight * x[input + 1]`. The second is not read if `weight` is 0.
  struct Blend {
    Index input;
    double weight = 0;
  };

  Rule rule;
  Index inputs;
  Index outputs;
  /// The padding ahead of the inputs.
  Index before = 0;

  Blend blend(Index output) const;
  /// The least range around the inputs that some outputs read.
  Interval reach(Interval some) const;
};

}  // namespace tilewise
