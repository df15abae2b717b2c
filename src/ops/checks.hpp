#pragma once

#include "ir/graph.hpp"

/// The builders' checks of their arguments. Each throws `InputError`.
namespace tilewise {

void check_axis(const Shape& shape, int axis);
/// Also rejects an axis that is listed twice.
void check_axes(const Shape& shape, const Axes& axes);
void check_floating(Value x, std::string_view operation);
void check_same_dtype(Value a, Value b, std::string_view operation);
/// Rejects a shape that no tensor may have.
void check_shape(const Shape& shape);

}  // namespace tilewise
