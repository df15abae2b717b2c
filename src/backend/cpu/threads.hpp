#pragma once

#include <span>
#include <vector>

namespace tilewise {

/// The processors that this process's threads may use, in ascending order.
std::vector<int> allowed_processors();

/// Binds each of the calling thread's OpenMP threads to one set of processors.
void pin_cpu_threads(std::span<const std::vector<int>> processors);

}  // namespace tilewise
