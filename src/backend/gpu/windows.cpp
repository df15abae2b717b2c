#include "backend/gpu/windows.hpp"

#include <fmt/format.h>

#include "backend/gpu/text.hpp"
#include "ops/windowed.hpp"

namespace tilewise::gpu {

std::string LocalAxis::input(const std::string& output, const std::string& tap) const {
  return fmt::format("{} * {} + {} * {} + {}", output, window.stride, tap, window.dilation,
                     -window.pad);
}

std::string LocalAxis::is_inside(const std::string& input) const {
  const Interval reach = window.reach({0, outputs});
  return reach.begin >= 0 && reach.end <= inputs ? "" : within(input, inputs);
}

std::vector<LocalAxis> local_axes(const Windows& windows, const View& image, const View& output,
                                  Sweep& sweep) {
  std::vector<LocalAxis> axes;
  for (int i = 0; i < count_of(windows); ++i) {
    const Interval in = image.layout.box[first_spatial_axis + i];
    const Interval out = output.layout.box[first_spatial_axis + i];
    const Window window = windows[i].within(in, out);
    axes.push_back({window, in.size(), out.size()});
    sweep.expect_index(std::abs(window.pad) + out.size() * window.stride + window.span());
  }
  return axes;
}

}  // namespace tilewise::gpu
