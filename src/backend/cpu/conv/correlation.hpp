#pragma once

#include "backend/backend.hpp"
#include "backend/cpu/volume.hpp"

namespace tilewise::cpu {

/// One rank's share of a convolution without groups, as windows over an input that give an output.
/// With a stride of 1 the image's gradient is one too: the filter is mirrored, and its filters and
/// channels change places. The filter's gradient has the geometry of the forward pass.
struct Correlation {
  explicit Correlation(const Call& call);

  Index taps() const {
    return volume[0].window.size * volume[1].window.size * volume[2].window.size;
  }
  /// Of the output, in all samples.
  Index positions() const {
    return samples * volume[0].outputs * volume[1].outputs * volume[2].outputs;
  }
  /// A multiplication and an addition count as two.
  double operations() const {
    return 2 * static_cast<double>(positions()) * static_cast<double>(taps() * channels * filters);
  }

  Index samples;
  Volume volume;
  /// Of the input and the output.
  Index channels;
  Index filters;
  VolumeStrides input;
  VolumeStrides output;
  /// Of the filter, whose taps are adjacent.
  Index channel_stride;
  Index filter_stride;
  bool is_mirrored;
  /// Which operand is the input, and which the filter or the output's gradient.
  int input_operand;
  int other_operand;
};

}  // namespace tilewise::cpu
