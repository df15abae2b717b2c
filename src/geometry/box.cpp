#include "geometry/box.hpp"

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

Index volume(const Box& box) { return entries(shape_of(box)); }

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

}  // namespace tilewise
