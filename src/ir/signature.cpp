#include "ir/signature.hpp"

namespace tilewise {

Interval Access::touched(Interval iterations, Index trips, Index extent) const {
  if (iterations.empty()) return {};
  if (cyclic) {
    const Index first = iterations.begin % extent;
    const bool wraps = first + iterations.size() > extent;
    return wraps ? Interval{0, extent} : Interval{first, first + iterations.size()};
  }
  Interval reach = window.reach(iterations);
  // The last tile takes the rows that the stride skips, which keeps its box free of gaps.
  if (iterations.end == trips) reach.end += window.stride - 1;
  return intersect(reach, {0, extent});
}

Accesses entrywise(const Shape& shape, const Shape& loops) {
  Accesses accesses;
  for (int axis = 0; axis < count_of(shape); ++axis) {
    accesses.push_back(shape[axis] == loops[axis] ? Access::along(axis) : Access::whole());
  }
  return accesses;
}

}  // namespace tilewise
