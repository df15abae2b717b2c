#pragma once

#include "ir/op.hpp"

namespace tilewise {

/// The entries of `x` whose coordinate along `axis` lies in `range`.
Value slice(Value x, int axis, Interval range);

}  // namespace tilewise
