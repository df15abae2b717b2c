#include "ops/windowed.hpp"

#include "base/error.hpp"

namespace tilewise {
namespace {

Shape each(const Windows& windows, Index Window::* member) {
  Shape values;
  for (const Window& window : windows) values.push_back(window.*member);
  return values;
}

}  // namespace

Shape window_sizes(const Windows& windows) { return each(windows, &Window::size); }

Shape windowed_shape(Shape input, const Windows& windows) {
  if (count_of(input) != first_spatial_axis + count_of(windows) || windows.empty() ||
      count_of(windows) > max_spatial_axes)
    reject(
        "the shape {} is not samples, channels and a spatial axis for each of {} window(s), "
        "of which there may be 1 to 3.",
        input, windows.size());
  for (int i = 0; i < count_of(windows); ++i) {
    Index& extent = input[first_spatial_axis + i];
    if (windows[i].output_extent(extent) < 1)
      reject("a window that spans {} does not fit {} entries with padding {}.", windows[i].span(),
             extent, windows[i].pad);
    extent = windows[i].output_extent(extent);
  }
  return input;
}

void for_each_tap(const Windows& windows, const Shape& input, const Position& at,
                  const std::function<void(const Position& tap, const Position& source)>& visit) {
  Position source = at;
  for_each_position(window_sizes(windows), [&](const Position& tap) {
    for (int i = 0; i < count_of(windows); ++i) {
      const int axis = first_spatial_axis + i;
      source[axis] = windows[i].input(at[axis], tap[i]);
      if (source[axis] < 0 || source[axis] >= input[axis]) return;
    }
    visit(tap, source);
  });
}

std::string format_windows(const Windows& windows) {
  return fmt::format("{} stride {} pad {} dilation {}", format_shape(window_sizes(windows)),
                     format_shape(each(windows, &Window::stride)),
                     format_shape(each(windows, &Window::pad)),
                     format_shape(each(windows, &Window::dilation)));
}

}  // namespace tilewise
