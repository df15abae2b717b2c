#pragma once

#include <algorithm>
#include <functional>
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
  // This is `extent * i / parts`, which could overflow.
  const auto bound = [&](Index i) { return extent / parts * i + extent % parts * i / parts; };
  return {bound(part), bound(part + 1)};
}

/// A rectangular region of a tensor, in global coordinates.
using Box = std::vector<Interval>;

Box whole_box(const Shape& shape);
Shape shape_of(const Box& box);
Position corner_of(const Box& box);
Index volume(const Box& box);
Box intersect(const Box& a, const Box& b);
/// The bounding box of two non-empty boxes.
Box hull(const Box& a, const Box& b);
bool contains(const Box& outer, const Box& inner);

/// `box` relative to the corner of `frame`.
Box within(Box box, const Box& frame);

/// Visits a box's contiguous runs in row-major order, as ranges of flat indices into the tensor.
void for_each_run(const Shape& shape, const Box& box, const std::function<void(Interval)>& visit);

/// Visits a box in slabs of at most `limit` entries. `order` lists the axes, outermost first. Outer
/// axes are split first.
void for_each_slab(const Box& box, const Axes& order, Index limit,
                   const std::function<void(const Box&)>& visit);

/// Visits the cells of a regular grid that overlap a box, with each cell's index and unclipped box.
void for_each_cell(const Box& box, const Shape& cell,
                   const std::function<void(const Position&, const Box&)>& visit);

}  // namespace tilewise
