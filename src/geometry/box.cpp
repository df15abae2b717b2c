#include "geometry/box.hpp"
#include <ranges>

namespace tilewise {

Interval intersect(Interval a, Interval b) {
  const Interval common{std::max(a.begin, b.begin), std::min(a.end, b.end)};
  return common.empty() ? Interval{} : common;
}

Box whole_box(const Shape& shape) {
  Box box;
  for (const Index extent : shape) box.push_back({0, extent});
  return box;
}

Shape shape_of(const Box& box) {
  Shape shape;
  for (const Interval interval : box) shape.push_back(interval.size());
  return shape;
}

Position corner_of(const Box& box) {
  Position corner;
  for (const Interval interval : box) corner.push_back(interval.begin);
  return corner;
}

Index volume(const Box& box) {
  Index product = 1;
  for (const Interval& side : box) product *= side.size();
  return product;
}

Box intersect(const Box& a, const Box& b) {
  Box common(a.size());
  std::ranges::transform(a, b, common.begin(),
                         [](Interval x, Interval y) { return intersect(x, y); });
  return common;
}

Box hull(const Box& a, const Box& b) {
  Box around(a.size());
  std::ranges::transform(a, b, around.begin(), [](Interval x, Interval y) {
    return Interval{std::min(x.begin, y.begin), std::max(x.end, y.end)};
  });
  return around;
}

bool contains(const Box& outer, const Box& inner) {
  return volume(intersect(outer, inner)) == volume(inner);
}

Box within(Box box, const Box& frame) {
  std::ranges::transform(box, frame, box.begin(), [](Interval side, Interval outer) {
    return Interval{side.begin - outer.begin, side.end - outer.begin};
  });
  return box;
}

void for_each_run(const Shape& shape, const Box& box, const std::function<void(Interval)>& visit) {
  if (volume(box) == 0) return;
  // A run spans the trailing axes that the box covers fully, and its part of the axis before them.
  Shape runs = shape_of(box);
  Index length = 1;
  for (int axis = count_of(box) - 1; axis >= 0; --axis) {
    length *= std::exchange(runs[axis], 1);
    if (box[axis].size() != shape[axis]) break;
  }
  const Strides strides = row_major_strides(shape);
  const Index corner = dot(corner_of(box), strides);
  for_each_position(runs, [&](const Position& at) {
    visit({corner + dot(at, strides), corner + dot(at, strides) + length});
  });
}

void for_each_slab(const Box& box, const Axes& order, Index limit,
                   const std::function<void(const Box&)>& visit) {
  if (volume(box) == 0) return;
  const Shape shape = select(shape_of(box), order);
  Shape slab = shape;
  for (Index& extent : std::views::reverse(slab)) {
    extent = std::clamp<Index>(limit, 1, extent);
    limit /= extent;
  }
  for_each_cell(whole_box(shape), slab, [&](const Position&, const Box& cell) {
    Box part = box;
    for (int i = 0; i < count_of(order); ++i) {
      const Interval side = box[order[i]];
      part[order[i]] = {side.begin + cell[i].begin, std::min(side.begin + cell[i].end, side.end)};
    }
    visit(part);
  });
}

void for_each_cell(const Box& box, const Shape& cell,
                   const std::function<void(const Position&, const Box&)>& visit) {
  if (volume(box) == 0) return;
  Box grid = box;
  for (int axis = 0; axis < count_of(box); ++axis)
    grid[axis] = {box[axis].begin / cell[axis], ceil_div(box[axis].end, cell[axis])};
  Box covered = box;
  for_each_position(shape_of(grid), [&](Position place) {
    for (int axis = 0; axis < count_of(box); ++axis) {
      place[axis] += grid[axis].begin;
      covered[axis] = {place[axis] * cell[axis], (place[axis] + 1) * cell[axis]};
    }
    visit(place, covered);
  });
}

}  // namespace tilewise
