#pragma once

#include "geometry/box.hpp"

namespace tilewise {

/// Sliding windows over the spatial axes of a sample, numbered in row-major order.
struct WindowGrid {
  Shape size;
  /// For each axis, ascending. A window that begins below 0 or ends past the sample is padded.
  std::vector<Position> starts;
  /// Of each voxel of a window, in row-major order. All are positive.
  std::vector<float> weights;

  Index count() const;
  Box box(Index number) const;
};

/// The positions and weights of MONAI's `sliding_window_inference`. `size` and `overlap` have one
/// entry for all axes or one for each, and a size below 1 is the whole axis. `blend` is "constant"
/// or "gaussian".
WindowGrid sliding_windows(const Shape& space, Shape size, std::vector<double> overlap,
                           const std::string& blend);

/// Each subset of the axes of space, the empty one first.
std::vector<Axes> mirrorings(const Axes& axes, int space);

}  // namespace tilewise
