#pragma once

#include "backend/backend.hpp"

namespace tilewise {

/// Kernels run on `threads` OpenMP threads. Make it on the thread that will use it.
std::unique_ptr<Backend> make_cpu_backend(int threads);

}  // namespace tilewise
