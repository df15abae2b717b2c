#pragma once

#include <utility>
#include <vector>

#include "base/shape.hpp"

namespace tilewise {

/// A whole tensor on the host, row-major and in double precision. It is for small or rare data:
/// the reference interpreter, initial weights and results.
struct Array {
  Shape shape;
  std::vector<double> values;

  Array() = default;
  explicit Array(Shape extents, double fill = 0)
      : shape(std::move(extents)), values(entries(shape), fill) {}
  Array(Shape extents, std::vector<double> contents)
      : shape(std::move(extents)), values(std::move(contents)) {}

  double& operator[](const Position& position) { return values[offset(position)]; }
  double operator[](const Position& position) const { return values[offset(position)]; }

  /// Axes of extent 1 broadcast: their coordinate is ignored.
  Index offset(const Position& position) const {
    Index flat = 0;
    for (int axis = 0; axis < count_of(shape); ++axis) {
      flat = flat * shape[axis] + (shape[axis] == 1 ? 0 : position[axis]);
    }
    return flat;
  }
};

}  // namespace tilewise
