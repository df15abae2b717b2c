#pragma once

#include "backend/gpu/sweep.hpp"
#include "geometry/window.hpp"

namespace tilewise::gpu {

/// One spatial axis of a convolution or pooling, in the coordinates of this rank's tiles.
struct LocalAxis {
  Window window;
  Index inputs;
  Index outputs;

  /// The input that a tap of an output reads.
  std::string input(const std::string& output, const std::string& tap) const;
  /// The condition that `input` is not padding. Empty if that always holds.
  std::string is_inside(const std::string& input) const;
};

/// Also declares the axes' largest indices to the sweep.
std::vector<LocalAxis> local_axes(const Windows& windows, const View& image, const View& output,
                                  Sweep& sweep);

}  // namespace tilewise::gpu
