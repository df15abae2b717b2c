#pragma once

#include "lbann/model_state.hpp"

namespace tilewise {

/// Why the objective of a training mini-batch was not finite. It runs the forward pass again, on
/// all ranks, with the weights that such a step leaves as they were.
std::string diagnose(StepRunner& runner, const MiniBatch& batch);

}  // namespace tilewise
