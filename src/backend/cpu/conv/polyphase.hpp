#pragma once

#include "backend/backend.hpp"
#include "backend/cpu/volume.hpp"

namespace tilewise::cpu {

/// Along one axis, the outputs that use the same taps. The t-th of them is `first + t * step`, and
/// each tap reads the input `t * input_step + offset`.
struct AxisPhase {
  struct Tap {
    Index number;
    Index offset;
  };

  Index first;
  Index step;
  Index count;
  Index input_step;
  Index inputs;
  /// By ascending offset.
  std::vector<Tap> taps;

  /// The values of t, which may lie beyond the phase, for which an offset is not in the padding.
  Interval inside(Index offset) const;
};

/// One rank's shard of a convolution, as sums that each output gathers from an input. A transposed
/// convolution has a phase for each remainder of its stride, and any other has one. The filter's
/// gradient has the geometry of the forward pass.
struct Polyphase {
  explicit Polyphase(const Call& call);

  Index taps() const { return sizes[0] * sizes[1] * sizes[2]; }
  /// The number of outputs along an axis.
  Index outputs(int axis) const;

  bool is_transposed;
  Index samples;
  /// The channel counts of the input and the output.
  Index channels;
  Index filters;
  std::array<Index, max_spatial_axes> sizes;
  /// The first phase of each axis is the longest.
  std::array<std::vector<AxisPhase>, max_spatial_axes> phases;
  VolumeStrides input;
  VolumeStrides output;
  /// Which operand is the input, and which the filter or the output's gradient.
  int input_operand;
  int other_operand;
};

}  // namespace tilewise::cpu
