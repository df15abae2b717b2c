#pragma once

#include "compiler/program.hpp"

namespace tilewise {

/// Moves the GPU's inputs to the start of their stage, so that they can be copied ahead of time.
void feed_gpu_first(Program& program);

// Horizontal fusion: these merge a GPU's adjacent, independent kernels into one launch.

/// Multi-tensor optimizer updates, so that hundreds of parameters take a few launches.
void batch_updates(Program& program, const Backend& gpu);
/// For kernels that take less time than their launch, such as those on a layer's statistics.
void batch_small_kernels(Program& program, const Backend& gpu);

}  // namespace tilewise
