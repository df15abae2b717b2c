#pragma once

#include "ir/graph.hpp"

namespace tilewise {

struct Recurrence {
  /// Samples x time steps x state: the hidden state after each step, and before it.
  Value states;
  Value earlier_states;
  /// An unused value whose gradient is that of each time step's product with the matrix.
  Value products;
};

/// One GRU layer. `driven` is samples x time steps x (3 x state), and holds the input projections
/// of the reset, update and new gates. `start` is samples x 1 x state.
Recurrence gated_recurrence(Value driven, Value start, Value matrix, Value bias);

}  // namespace tilewise
