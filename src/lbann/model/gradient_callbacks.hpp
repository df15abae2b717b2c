#pragma once

#include "lbann/model/weights.hpp"

namespace tilewise {

/// Adds the callbacks that act between the backward pass and the penalty terms, in the file's
/// order: clipping changes `gradients`, and a dump makes them outputs. They are those of the
/// trained weights, and `work_on(i)` is called before any work on number i.
///
/// Returns, for each, a factor of its learning rate in this step, or none.
Values run_gradient_callbacks(const Experiment& experiment, const WeightsTable& table,
                              const Values& weights, Values& gradients,
                              const std::function<void(int)>& work_on);

}  // namespace tilewise
