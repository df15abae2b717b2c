#pragma once

#include "model/weights.hpp"
#include "runtime/variables.hpp"

namespace tilewise {

/// Checks the initializer against the weights. Random values depend on the trainer's stream and the
/// weights' name alone. The result refers to `weights`.
EntrySource initial_values(const Weights& weights, RandomStream trainer);

}  // namespace tilewise
