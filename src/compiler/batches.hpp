#pragma once

#include "compiler/program.hpp"

namespace tilewise {

/// Moves the GPU's inputs to the start, where they can arrive while the run before is at work.
void feed_gpu_first(Program& program);

// These join a GPU's neighbouring kernels that do not depend on each other, so that they start as
// one.

/// Hundreds of weights objects then take a few launches.
void batch_updates(Program& program, const Backend& gpu);
/// For kernels that take less time than their launch, such as those on a layer's statistics.
void batch_small_kernels(Program& program, const Backend& gpu);

}  // namespace tilewise
