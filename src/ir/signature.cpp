#include "ir/signature.hpp"

namespace tilewise {

Interval Access::touched(Interval iterations, Index trips, Index extent) const {
  if (iterations.empty()) return {};
  if (reach) return reach(iterations);
  if (cyclic) {
    const Index first = iterations.begin % extent;
    const bool wraps = first + iterations.size() > extent;
    return wraps ? Interval{0, extent} : Interval{first, first + iterations.size()};
  }
  Interval read = window.reach(iterations);
  // The last tile takes the rows that the stride skips, which keeps its box free of gaps.
  if (iterations.end == trips) read.end += window.stride - 1;
  return intersect(read, {0, extent});
}

int follower(const Accesses& accesses, int loop) {
  const auto found = std::ranges::find(accesses, loop, &Access::loop);
  if (loop == Access::no_loop || found == accesses.end()) return Split::uncut;
  return static_cast<int>(found - accesses.begin());
}

Accesses entrywise(const Shape& shape, const Shape& loops) {
  Accesses accesses;
  for (int axis = 0; axis < count_of(shape); ++axis) {
    accesses.push_back(shape[axis] == loops[axis] ? Access::along(axis) : Access::whole());
  }
  return accesses;
}

}  // namespace tilewise
