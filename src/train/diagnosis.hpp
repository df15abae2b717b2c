#pragma once

#include "train/learner.hpp"

namespace tilewise {

/// Why the objective of a training mini-batch was not finite. It runs the forward pass again, on
/// all ranks, with the weights that such a step leaves as they were.
std::string diagnose(Learner& learner, const MiniBatch& batch);

}  // namespace tilewise
