#pragma once

#include <algorithm>
#include <limits>

#include "device/driver.hpp"

namespace tilewise::cuda {

/// True for an engine of cuDNN that is known to give wrong results. The facts are those of
/// PyTorch's list, in `plan_errata_exception`.
inline bool has_erratum(const gpu::Convolution& convolution, int engine, std::size_t version,
                        int architecture) {
  constexpr int any = -1;
  constexpr int data_gradient = 0;
  constexpr int forward = 2;
  constexpr std::size_t never = std::numeric_limits<std::size_t>::max();
  struct Erratum {
    int engine;
    int pass;
    int spatial_axes;
    int architecture;
    /// As in 90800 for 9.8.0.
    std::size_t since;
    std::size_t fixed;
  };
  constexpr Erratum errata[] = {
      {23, data_gradient, 3, any, 0, never}, {23, forward, 3, any, 90800, 91500},
      {5, forward, any, any, 92301, 92400},  {58, any, any, 120, 92300, never},
      {63, any, any, 120, 92300, never},
  };
  const auto fits = [](int listed, int own) { return listed == any || listed == own; };
  return std::ranges::any_of(errata, [&](const Erratum& one) {
    return one.engine == engine && fits(one.pass, convolution.result) &&
           fits(one.spatial_axes, count_of(convolution.strides)) &&
           fits(one.architecture, architecture) && one.since <= version && version < one.fixed;
  });
}

}  // namespace tilewise::cuda
