#pragma once

#include <array>
#include "data/dataset.hpp"

namespace tilewise {

/// An image as one plane for each channel. Every entry is from 0 to 255.
struct Planes {
  Index channels;
  Index height;
  Index width;
  std::vector<float> values = std::vector<float>(channels * height * width);
  /// Results are rounded to integers, unless the source had fractions, as a 16-bit image does.
  bool is_rounded = true;

  float& at(Index channel, Index y, Index x) { return values[(channel * height + y) * width + x]; }
  float at(Index channel, Index y, Index x) const {
    return values[(channel * height + y) * width + x];
  }
};

Planes planes_of(const Volume& source);
Volume volume_of(std::string name, Planes planes);

/// Maps output (y, x) to source `{m[0] y + m[1] x + m[2], m[3] y + m[4] x + m[5]}`.
using Affine = std::array<double, 6>;

/// Bilinear interpolation with edge replication.
Planes warped(const Planes& source, const Affine& mapping, Index height, Index width);
/// Samples at pixel centres, as with `align_corners=False`.
Planes resized(const Planes& source, Index height, Index width);

/// One plane, with the weights of ITU-R BT.601.
Planes grey_of(const Planes& source, Pixels pixels);

/// `factor * x + (1 - factor) * base`, where `base` is repeated cyclically.
void blend(Planes& planes, double factor, std::span<const float> base);

}  // namespace tilewise
