#pragma once

#include "ir/graph.hpp"

namespace tilewise {

/// Clamps the result to at least `floor`. The gradient ignores the clamp.
Value softmax(Value x, const Axes& axes, double floor = 0);

Value log_softmax(Value x, const Axes& axes);

}  // namespace tilewise
