#pragma once

#include <exception>

#include "base/shape.hpp"

namespace tilewise {

/// Runs `task(i)` for each i below `count` on the rank's threads. If any task throws, rethrows one
/// of the exceptions at the end.
template <class Task> void share_tasks(Index count, const Task& task) {
  if (count == 1) return task(0);
  std::exception_ptr failure;
#pragma omp parallel for schedule(dynamic)
  for (Index i = 0; i < count; ++i) {
    try {
      task(i);
    } catch (...) {
#pragma omp critical
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace tilewise
