#pragma once

#include "compiler/program.hpp"

namespace tilewise {

/// Moves the GPU's inputs to the start, where they can arrive while the run before is at work.
void feed_gpu_first(Program& program);

/// Joins the update's kernels that do not depend on each other, where the back end can start them
/// as one. A GPU then updates hundreds of weights objects in a few launches.
void form_batches(Program& program, const Backends& backends);

}  // namespace tilewise
