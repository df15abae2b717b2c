#include "ops/checks.hpp"

#include <algorithm>

namespace tilewise {

void check_axis(const Shape& shape, int axis) {
  if (axis < 0 || axis >= count_of(shape))
    reject("a tensor of shape {} has no axis {}. Axes count from 0.", shape, axis);
}

void check_axes(const Shape& shape, const Axes& axes) {
  for (const int axis : axes) {
    check_axis(shape, axis);
    if (std::ranges::count(axes, axis) > 1) reject("axis {} is listed twice.", axis);
  }
}

void check_floating(Value x, std::string_view operation) {
  if (!is_floating(x.dtype()))
    reject("{} needs floats, not {}. Convert the tensor first.", operation, name_of(x.dtype()));
}

void check_same_dtype(Value a, Value b, std::string_view operation) {
  if (a.dtype() != b.dtype())
    reject("{} has operands of the types {} and {}. Convert one of them first.", operation,
           name_of(a.dtype()), name_of(b.dtype()));
}

void check_shape(const Shape& shape) {
  if (std::ranges::any_of(shape, [](Index extent) { return extent < 1; }))
    reject("the shape {} has an extent below 1. Tensors cannot be empty.", shape);
  if (!is_within_limits(shape))
    reject("a tensor of shape {} passes the limit of 2^48 entries", format_shape(shape));
}

}  // namespace tilewise
