#pragma once

#include "ir/graph.hpp"

namespace tilewise {

// Each takes as many steps as its axis can be halved.

/// Each entry, plus those before it.
Value running_sum(Value x, int axis);
/// The axis stays, with extent 1.
Value product(Value x, int axis);

}  // namespace tilewise
