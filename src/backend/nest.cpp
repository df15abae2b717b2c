#include "backend/nest.hpp"

namespace tilewise {

void append_loop(Nest& nest, Loop loop) {
  const auto continues = [&](Index outer, Index inner) { return outer == inner * loop.extent; };
  if (!nest.empty() && std::ranges::equal(nest.back().strides, loop.strides, continues)) {
    loop.extent *= take_loop(nest).extent;
  }
  nest.push_back(std::move(loop));
}

Nest make_nest(const Shape& shape, const AxisOrder& order, const std::vector<Layout>& tensors) {
  Nest nest;
  for (const int axis : significant(order, shape)) {
    Loop loop{shape[axis]};
    for (const Layout& tensor : tensors) {
      loop.strides.push_back(tensor.box[axis].size() == 1 ? 0 : tensor.strides[axis]);
    }
    append_loop(nest, std::move(loop));
  }
  while (nest.size() < 2) nest.insert(nest.begin(), {1, Strides(tensors.size(), 0)});
  return nest;
}

Loop take_loop(Nest& nest, int index) {
  const auto place = (index < 0 ? nest.end() : nest.begin()) + index;
  Loop loop = std::move(*place);
  nest.erase(place);
  return loop;
}

Index trip_count(const Nest& nest) {
  Index trips = 1;
  for (const Loop& loop : nest) trips *= loop.extent;
  return trips;
}

}  // namespace tilewise
