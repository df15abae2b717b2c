#pragma once

#include <algorithm>
#include <vector>

#include "base/shape.hpp"

namespace tilewise {

/// The half-open range [begin, end).
struct Interval {
  Index begin = 0;
  Index end = 0;

  Index size() const { return std::max<Index>(end - begin, 0); }
  bool empty() const { return end <= begin; }
  bool contains(Index i) const { return begin <= i && i < end; }
  bool operator==(const Interval&) const = default;
};

Interval intersect(Interval a, Interval b);

/// Piece `part` of [0, extent) cut into `parts` pieces whose sizes differ by at most 1.
constexpr Interval even_piece(Index extent, Index parts, Index part) {
  return {extent * part / parts, extent * (part + 1) / parts};
}

/// A block of a tensor, in the whole tensor's coordinates.
using Box = std::vector<Interval>;

Box whole_box(const Shape& shape);
Shape shape_of(const Box& box);
Position corner_of(const Box& box);
Index volume(const Box& box);
Box intersect(const Box& a, const Box& b);
/// The smallest box around two that are not empty.
Box hull(const Box& a, const Box& b);
bool contains(const Box& outer, const Box& inner);

}  // namespace tilewise
