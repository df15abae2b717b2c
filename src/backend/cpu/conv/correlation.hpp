#pragma once

#include "backend/backend.hpp"
#include "backend/cpu/volume.hpp"

namespace tilewise::cpu {

/// One rank's shard of an ungrouped convolution, as a cross-correlation from an input to an output.
/// At stride 1 the image's gradient is also a cross-correlation, with the filter flipped and its
/// filter and channel axes swapped. The filter's gradient has the geometry of the forward pass.
struct Correlation {
  explicit Correlation(const Call& call);

  Index taps() const {
    return volume[0].window.size * volume[1].window.size * volume[2].window.size;
  }
  /// The number of output positions over all samples.
  Index positions() const {
    return samples * volume[0].outputs * volume[1].outputs * volume[2].outputs;
  }
  /// FLOPs, counting a multiply-add as two.
  double operations() const {
    return 2 * static_cast<double>(positions()) * static_cast<double>(taps() * channels * filters);
  }

  Index samples;
  Volume volume;
  /// The channel counts of the input and the output.
  Index channels;
  Index filters;
  VolumeStrides input;
  VolumeStrides output;
  /// The filter's strides. Its taps are contiguous.
  Index channel_stride;
  Index filter_stride;
  bool is_mirrored;
  /// Which operand is the input, and which the filter or the output's gradient.
  int input_operand;
  int other_operand;
};

}  // namespace tilewise::cpu
