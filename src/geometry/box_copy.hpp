#pragma once

#include "geometry/box.hpp"

namespace tilewise {

/// Copies a box of a row-major tensor of `shape` into dense memory. Entries have `size` bytes.
inline void copy_from_box(const std::byte* tensor, const Shape& shape, const Box& box, Index size,
                          std::byte* dense) {
  for_each_run(shape, box, [&](Interval run) {
    dense = std::copy_n(tensor + run.begin * size, run.size() * size, dense);
  });
}

/// The reverse.
inline void copy_to_box(std::byte* tensor, const Shape& shape, const Box& box, Index size,
                        const std::byte* dense) {
  for_each_run(shape, box, [&](Interval run) {
    std::copy_n(dense, run.size() * size, tensor + run.begin * size);
    dense += run.size() * size;
  });
}

}  // namespace tilewise
