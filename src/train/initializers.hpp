#pragma once

#include "model/weights.hpp"

namespace tilewise {

/// Writes some of the entries of a weights object, counted in row-major order.
using InitialValues = std::function<void(Index first, std::span<double> values)>;

/// Checks the initializer against the weights. Random values depend on the trainer's stream and the
/// weights' name alone. The result refers to `weights`.
InitialValues initial_values(const Weights& weights, RandomStream trainer);

}  // namespace tilewise
