#include "base/shape.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

#include <fmt/ranges.h>

namespace tilewise {

Index entries(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), Index{1}, std::multiplies<>());
}

bool is_within_limits(const Shape& shape) {
  Index total = 1;
  for (const Index extent : shape) {
    if (extent < 0 || extent > max_entries / total) return false;
    total *= std::max<Index>(extent, 1);
  }
  return true;
}

Axes axis_range(int begin, int end) {
  Axes axes(std::max(end - begin, 0));
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

bool is_permutation(const Axes& axes) {
  return std::ranges::is_permutation(axes, axis_range(0, count_of(axes)));
}

Axes inverse(const Axes& permutation) {
  Axes inverted(permutation.size());
  for (int i = 0; i < count_of(permutation); ++i) inverted[permutation[i]] = i;
  return inverted;
}

Shape drop_front(const Shape& shape, int count) { return {shape.begin() + count, shape.end()}; }

Strides row_major_strides(const Shape& shape) {
  Strides strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), Index{1},
                      std::multiplies<>());
  return strides;
}

Index dot(const Position& position, const Strides& strides) {
  return std::inner_product(position.begin(), position.end(), strides.begin(), Index{0});
}

bool advance(Position& position, const Shape& shape) {
  for (int axis = count_of(shape) - 1; axis >= 0; --axis) {
    if (++position[axis] < shape[axis]) return true;
    position[axis] = 0;
  }
  return false;
}

std::string format_shape(const Shape& shape) {
  return shape.empty() ? "scalar" : fmt::to_string(fmt::join(shape, "x"));
}

}  // namespace tilewise
