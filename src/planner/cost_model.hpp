#pragma once

#include <map>

#include "compiler/program.hpp"

namespace tilewise {

/// What the cost model assumes of one device. The figures are fixed, so that a command always gets
/// the same plan.
struct Rates {
  double operations_per_second;
  /// For products in a narrow type.
  double narrow_operations_per_second;
  double bytes_per_second;
  double seconds_per_kernel;
  double network_bytes_per_second;
  double seconds_per_message;
};

struct Machine {
  int threads = 1;
  /// The CPU's are for one thread, fitted to AVX2 cores that share memory. The GPU's are guesses
  /// for a data-centre card, and have not been measured.
  PerDevice<Rates> rates = {{99e9, 99e9, 24e9, 2e-6, 3e9, 3e-6},
                            {20e12, 200e12, 1.5e12, 3e-6, 100e9, 10e-6}};
  /// Between the host and a GPU.
  double bus_bytes_per_second = 20e9;
};

struct Duration {
  double computing = 0;
  double communicating = 0;

  double total() const { return computing + communicating; }
};

/// How long one rank would take over a program, if it never waited for a slower one. Messages count
/// in full even where they overlap with kernels, since the same cores have to move them.
Duration predict(const Program& program, const Backends& backends, const Machine& machine);

/// The same for one step.
Duration predict(const Step& step, const Program& program, const Backends& backends,
                 const Machine& machine);

/// The origins in a chain share its time by their work.
std::map<int, double> seconds_by_origin(const Step& step, const Program& program,
                                        const Backends& backends, const Machine& machine);

}  // namespace tilewise
