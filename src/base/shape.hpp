#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace tilewise {

using Index = std::int64_t;
using Shape = std::vector<Index>;
using Position = std::vector<Index>;
/// The stride of each axis, in entries.
using Strides = std::vector<Index>;
using Axes = std::vector<int>;
using Names = std::vector<std::string>;

/// The most entries that one tensor may have, which keeps every byte count far from overflow.
inline constexpr Index max_entries = Index{1} << 48;

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index multiple) { return ceil_div(a, multiple) * multiple; }

template <class Sequence> int count_of(const Sequence& sequence) {
  return static_cast<int>(sequence.size());
}

Index entries(const Shape& shape);
/// True if no extent is negative and `entries` is at most `max_entries`.
bool is_within_limits(const Shape& shape);

/// The axes in [begin, end).
Axes axis_range(int begin, int end);
bool is_permutation(const Axes& axes);
Axes inverse(const Axes& permutation);

/// Entry i of the result is `items[axes[i]]`.
template <class T> std::vector<T> select(const std::vector<T>& items, const Axes& axes) {
  std::vector<T> selected;
  selected.reserve(axes.size());
  for (const int axis : axes) selected.push_back(items[axis]);
  return selected;
}

template <class T> std::vector<T> joined(std::vector<T> head, const std::vector<T>& tail) {
  head.insert(head.end(), tail.begin(), tail.end());
  return head;
}

/// All but the first `count` extents.
Shape drop_front(const Shape& shape, int count = 1);

Strides row_major_strides(const Shape& shape);
Index dot(const Position& position, const Strides& strides);

/// Steps to the next position in row-major order. After the last it wraps and returns false.
bool advance(Position& position, const Shape& shape);

template <class Visit> void for_each_position(const Shape& shape, Visit visit) {
  if (entries(shape) == 0) return;
  Position position(shape.size(), 0);
  do {
    visit(std::as_const(position));
  } while (advance(position, shape));
}

/// As in "3x28x28".
std::string format_shape(const Shape& shape);

}  // namespace tilewise
