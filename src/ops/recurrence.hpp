#pragma once

#include "ir/graph.hpp"

namespace tilewise {

struct Recurrence {
  /// Samples x times x state: after each time, and before it.
  Value states;
  Value earlier_states;
  /// Nothing reads it, but its gradient is that of each time's product with the matrix.
  Value products;
};

/// One level of a gated recurrent unit. `driven` is samples x times x (3 x state), and has the
/// input's share of the reset, update and new gates. `start` is samples x 1 x state.
Recurrence gated_recurrence(Value driven, Value start, Value matrix, Value bias);

}  // namespace tilewise
