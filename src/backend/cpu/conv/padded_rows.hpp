#pragma once

#include <vector>

#include "backend/cpu/conv/correlation.hpp"

namespace tilewise::cpu {

/// Some outputs of one sample and depth.
struct Band {
  Index sample;
  Index depth;
  Interval heights;
  Interval widths;

  Index offset_in(const VolumeStrides& output) const {
    return output.at(sample, depth, heights.begin, widths.begin);
  }
};

/// Cuts the output into bands whose inputs stay in cache, and copies those with their padding.
/// Windows have no dilation.
class PaddedBands {
 public:
  PaddedBands(const Correlation& correlation, int threads);

  Index count() const { return shape_.samples * shape_.volume[0].outputs * down_ * across_; }
  /// The size of a copy.
  Index floats() const { return round_up(shape_.volume[0].window.size * plane_floats_, 16); }
  Band copy(Index number, const float* input, float* rows) const;

  /// In a copy, where each row of the first output's window begins, and how long it is.
  const std::vector<Index>& runs() const { return runs_; }
  Index run_length() const { return shape_.volume[2].window.size * shape_.channels; }
  /// From one output's window to the next.
  Index height_step() const { return shape_.volume[1].window.stride * row_floats_; }
  Index width_step() const { return shape_.volume[2].window.stride * shape_.channels; }

 private:
  Correlation shape_;
  /// Bands along the height and the width.
  Index down_;
  Index across_;
  Index row_floats_;
  Index plane_floats_;
  std::vector<Index> runs_;
};

}  // namespace tilewise::cpu
