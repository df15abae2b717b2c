#pragma once

#include <vector>

#include "backend/cpu/conv/correlation.hpp"

namespace tilewise::cpu {

/// A rectangle of outputs at one sample and depth.
struct Band {
  Index sample;
  Index depth;
  Interval heights;
  Interval widths;

  Index offset_in(const VolumeStrides& output) const {
    return output.at(sample, depth, heights.begin, widths.begin);
  }
};

/// Splits the output into bands whose inputs fit in cache, and copies those inputs with their
/// padding. Windows must have no dilation.
class PaddedBands {
 public:
  PaddedBands(const Correlation& correlation, int threads);

  Index count() const { return shape_.samples * shape_.volume[0].outputs * down_ * across_; }
  /// The size of one band's copy.
  Index floats() const { return round_up(shape_.volume[0].window.size * plane_floats_, 16); }
  Band copy(Index number, const float* input, float* rows) const;

  /// The offset in a copy of each row of the first output's window, and the length of a row.
  const std::vector<Index>& runs() const { return runs_; }
  Index run_length() const { return shape_.volume[2].window.size * shape_.channels; }
  /// The stride from one output's window to the next.
  Index height_step() const { return shape_.volume[1].window.stride * row_floats_; }
  Index width_step() const { return shape_.volume[2].window.stride * shape_.channels; }

 private:
  Correlation shape_;
  /// The number of bands along the height and the width.
  Index down_;
  Index across_;
  Index row_floats_;
  Index plane_floats_;
  std::vector<Index> runs_;
};

}  // namespace tilewise::cpu
