#pragma once

#include <vector>

#include "geometry/layout.hpp"

namespace tilewise {

/// One loop over several tensors, with each tensor's stride.
struct Loop {
  Index extent = 1;
  Strides strides;
};

/// Loops, outermost first.
using Nest = std::vector<Loop>;

/// The fewest loops, but at least two, that walk `shape` in `order`. Tensors' axes of extent 1
/// broadcast.
Nest make_nest(const Shape& shape, const AxisOrder& order, const std::vector<Layout>& tensors);

/// Adds an innermost loop, or merges it into the last if they are contiguous in all tensors.
void append_loop(Nest& nest, Loop loop);

/// Removes and returns one loop. A negative index counts from the innermost.
Loop take_loop(Nest& nest, int index = -1);

Index trip_count(const Nest& nest);

/// A tensor's offset in iteration `trip` of the flattened nest.
inline Index offset_at(const Nest& nest, int tensor, Index trip) {
  Index offset = 0;
  for (auto loop = nest.rbegin(); trip > 0; ++loop) {
    offset += trip % loop->extent * loop->strides[tensor];
    trip /= loop->extent;
  }
  return offset;
}

}  // namespace tilewise
