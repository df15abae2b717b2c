#include "backend/cpu/conv/padded_rows.hpp"

#include <algorithm>

namespace tilewise::cpu {
namespace {

constexpr Index band_floats = 16384;
constexpr Index longest_row = 256;

}  // namespace

PaddedBands::PaddedBands(const Correlation& correlation, int threads) : shape_(correlation) {
  const auto& [depth, height, width] = shape_.volume;
  across_ = ceil_div(width.outputs, longest_row);
  row_floats_ = width.window.reach({0, ceil_div(width.outputs, across_)}).size() * shape_.channels;
  const Index fitting = band_floats / (row_floats_ * depth.window.size * height.window.stride);
  const Index for_threads = ceil_div(threads, shape_.samples * depth.outputs * across_);
  down_ = std::min(std::max(ceil_div(height.outputs, std::max<Index>(fitting, 4)), for_threads),
                   height.outputs);
  plane_floats_ = height.window.reach({0, ceil_div(height.outputs, down_)}).size() * row_floats_;
  for (Index d = 0; d < depth.window.size; ++d) {
    for (Index h = 0; h < height.window.size; ++h) {
      runs_.push_back(d * plane_floats_ + h * row_floats_);
    }
  }
}

Band PaddedBands::copy(Index number, const float* input, float* rows) const {
  const auto& [depth, height, width] = shape_.volume;
  const Index plane = number / across_ / down_;
  const Band band{plane / depth.outputs, plane % depth.outputs,
                  even_piece(height.outputs, down_, number / across_ % down_),
                  even_piece(width.outputs, across_, number % across_)};
  const Index channels = shape_.channels;
  const Index step = shape_.input.spatial[2];
  const Interval heights = height.window.reach(band.heights);
  const Interval widths = width.window.reach(band.widths);
  const Interval held = intersect(widths, {0, width.inputs});
  for (Index tap = 0; tap < depth.window.size; ++tap) {
    const Index d = depth.window.input(band.depth, tap);
    std::fill_n(rows + tap * plane_floats_, heights.size() * row_floats_, 0.0F);
    if (d < 0 || d >= depth.inputs || held.empty()) continue;
    for (Index h = std::max<Index>(heights.begin, 0); h < std::min(heights.end, height.inputs);
         ++h) {
      const float* source = input + shape_.input.at(band.sample, d, h, held.begin);
      float* target = rows + tap * plane_floats_ + (h - heights.begin) * row_floats_ +
                      (held.begin - widths.begin) * channels;
      const Index run = step == channels ? held.size() : 1;
      for (Index w = 0; w < held.size(); w += run) {
        std::copy_n(source + w * step, run * channels, target + w * channels);
      }
    }
  }
  return band;
}

}  // namespace tilewise::cpu
