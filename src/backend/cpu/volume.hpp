#pragma once

#include <array>

#include "geometry/layout.hpp"
#include "ops/windowed.hpp"

namespace tilewise::cpu {

/// One spatial axis of a convolution or pooling, in the coordinates of this rank's tiles.
struct SpatialAxis {
  Window window;
  Index inputs = 1;
  Index outputs = 1;

  /// The trailing padding, which is 0 if the stride leaves trailing inputs unread.
  Index high_pad() const { return std::max<Index>(window.reach({0, outputs}).end - inputs, 0); }
  /// For windows without dilation.
  Interval inputs_of(Index output) const {
    const Index first = window.input(output, 0);
    return {std::max<Index>(first, 0), std::min(first + window.size, inputs)};
  }
};

/// Depth, height and width. Axes that a tensor lacks have extent 1.
using Volume = std::array<SpatialAxis, max_spatial_axes>;

inline Volume local_volume(const Windows& windows, const Box& image, const Box& output) {
  Volume volume;
  for (int i = 0; i < count_of(windows); ++i) {
    const Interval in = image[first_spatial_axis + i];
    const Interval out = output[first_spatial_axis + i];
    volume[max_spatial_axes - count_of(windows) + i] = {windows[i].within(in, out), in.size(),
                                                        out.size()};
  }
  return volume;
}

/// The strides of a channels-last tensor.
struct VolumeStrides {
  Index sample = 0;
  std::array<Index, max_spatial_axes> spatial = {};

  VolumeStrides() = default;
  explicit VolumeStrides(const Layout& layout) : sample(layout.strides[0]) {
    std::copy_backward(layout.strides.begin() + first_spatial_axis, layout.strides.end(),
                       spatial.end());
  }
  Index at(Index n, Index d, Index h, Index w) const {
    return n * sample + d * spatial[0] + h * spatial[1] + w * spatial[2];
  }
};

}  // namespace tilewise::cpu
