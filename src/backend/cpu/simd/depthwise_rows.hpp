#pragma once

#include <span>

#include "geometry/box.hpp"

namespace tilewise::cpu {

inline constexpr Index longest_tap_run = 7;

/// One row of a depthwise convolution with channels last. The packed filter has, for each vector of
/// channels, a vector for each tap. The last vector of channels overlaps the one before it.
struct DepthwiseRow {
  /// A row of the input, and the first of the taps that read it.
  struct Source {
    Index input;
    Index tap;
  };
  /// Taps along the width, of which the k-th reads input t + k for output t, so that one load
  /// serves all of them.
  struct Run {
    /// The offset of input 0 in a row, which may lie in the padding.
    Index input;
    /// The inputs that do not.
    Interval inside;
    Index length;
    Index first_tap;
    Index tap_step;
  };

  std::span<const Source> sources;
  std::span<const Run> runs;
  Index outputs;
  Index channels;
  Index taps;
  /// The floats from one input or output to the next.
  Index input_step;
  Index output_step;
};

struct DepthwiseRoutines {
  /// The channels in a vector.
  Index lanes;
  void (*convolve)(const DepthwiseRow& row, const float* input, const float* filter, float* output);
  void (*add_to_filter)(const DepthwiseRow& row, const float* input, float* filter,
                        const float* output);
};

/// For the widest vectors of this processor that so many channels fill.
DepthwiseRoutines depthwise_routines(Index channels);

}  // namespace tilewise::cpu
