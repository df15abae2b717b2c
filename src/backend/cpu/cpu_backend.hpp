#pragma once

#include "backend/backend.hpp"

namespace tilewise {

/// Kernels run on `threads` OpenMP threads. Make it on the thread that will use it.
std::unique_ptr<Backend> make_cpu_backend(int threads);

/// Binds each of the calling thread's OpenMP threads to one set of processors.
void pin_cpu_threads(std::span<const std::vector<int>> processors);

}  // namespace tilewise
