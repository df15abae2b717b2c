#pragma once

#include <vector>

#include "geometry/box.hpp"

namespace tilewise {

/// Along one axis, output i reads inputs `i * stride - pad + tap * dilation` for taps in [0, size).
struct Window {
  Index size = 1;
  Index stride = 1;
  Index pad = 0;
  Index dilation = 1;

  Index span() const { return dilation * (size - 1) + 1; }
  Index input(Index output, Index tap) const { return output * stride - pad + tap * dilation; }

  /// The output extent with `pad` on both sides, or 0 if the window does not fit.
  Index output_extent(Index input_extent) const {
    const Index slack = input_extent + 2 * pad - span();
    return slack < 0 ? 0 : slack / stride + 1;
  }

  /// The inputs that `outputs` read, padding included.
  Interval reach(Interval outputs) const {
    if (outputs.empty()) return {};
    return {input(outputs.begin, 0), input(outputs.end - 1, size - 1) + 1};
  }

  /// For a stride of 1: the outputs that read each input, as a window over the outputs.
  Window mirrored() const { return {size, 1, span() - 1 - pad, dilation}; }

  /// The window in coordinates local to the given tiles. The result's `pad` is the leading padding.
  Window within(Interval inputs, Interval outputs) const {
    return {size, stride, inputs.begin - input(outputs.begin, 0), dilation};
  }

  bool operator==(const Window&) const = default;
};

/// One window for each spatial axis.
using Windows = std::vector<Window>;

}  // namespace tilewise
