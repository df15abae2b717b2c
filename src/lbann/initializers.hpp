#pragma once

#include "lbann/model/weights.hpp"
#include "runtime/variables.hpp"

namespace tilewise {

/// Checks the initializer against the weights. Random values depend on the trainer's stream and the
/// weights' name alone. The result refers to `weights`.
EntrySource initial_values(const Weights& weights, RandomStream trainer);

/// Whether its first values are random, and so mean nothing until it is trained or loaded.
bool needs_training(const Weights& weights);

}  // namespace tilewise
