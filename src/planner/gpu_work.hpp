#pragma once

#include "compiler/program.hpp"

namespace tilewise {

/// What a GPU does in a step. Unlike a time, it is known without a GPU.
struct GpuWork {
  /// Generated kernels and library calls.
  Index launches = 0;
  /// Each tensor counts once for each kernel that reads or writes it, and for each further pass.
  Index bytes = 0;
  /// The part of `bytes` that convolutions move.
  Index convolution_bytes = 0;

  /// Adds `runs` runs of a program, whose kernels need not be built.
  void add(const Program& program, const Backend& gpu, Index runs = 1);
};

}  // namespace tilewise
