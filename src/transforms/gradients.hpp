#pragma once

#include "ir/graph.hpp"

namespace tilewise {

/// Appends the backward pass, and returns the gradient of the sum of `objective`'s entries with
/// respect to each of `targets`. A target that the objective does not depend on gets zeros.
/// Nodes added afterwards count as backward ones, until the graph's phase is set again.
Values gradients(Value objective, const Values& targets);

/// The same, given the gradient of each of `outputs`: a vector-Jacobian product.
Values gradients(const Values& outputs, const Values& output_gradients, const Values& targets);

}  // namespace tilewise
