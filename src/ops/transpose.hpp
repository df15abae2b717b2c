#pragma once

#include "ir/op.hpp"

namespace tilewise {

/// Axis j of the result is axis `axes[j]` of `x`.
Value transpose(Value x, const Axes& axes);

}  // namespace tilewise
