#pragma once

#include "ir/graph.hpp"

namespace tilewise {

/// No entry of the result is below `floor`. The gradient takes no notice of that.
Value softmax(Value x, const Axes& axes, double floor = 0);

Value log_softmax(Value x, const Axes& axes);

}  // namespace tilewise
