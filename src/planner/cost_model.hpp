#pragma once

#include "compiler/program.hpp"

namespace tilewise {

/// What the cost model assumes. The figures are fixed, so that a command always gets the same plan.
/// Those for one thread were fitted to AVX2 cores, and the network's are a shared-memory link's.
struct Machine {
  int threads = 1;
  /// For one thread.
  double operations_per_second = 99e9;
  double bytes_per_second = 24e9;
  double seconds_per_kernel = 2e-6;
  double network_bytes_per_second = 3e9;
  double seconds_per_message = 3e-6;
};

struct Duration {
  double computing = 0;
  double communicating = 0;

  double total() const { return computing + communicating; }
};

/// How long one rank would take over a program, if it never waited for a slower one. Messages count
/// in full even where they overlap with kernels, since the same cores have to move them.
Duration predict(const Program& program, const Backend& backend, const Machine& machine);

}  // namespace tilewise
