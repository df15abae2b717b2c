#pragma once

#include "backend/backend.hpp"

namespace tilewise {

/// Which algorithms float convolutions may use.
enum class Convolutions : std::uint8_t {
  /// The fastest by a cost model.
  fastest,
  /// Plain sums of products only.
  exact,
  /// Winograd wherever it applies, even if slower, so that tests can use small tensors.
  winograd,
};

/// Kernels run on `threads` OpenMP threads. Create the back end on the thread that will use it.
std::unique_ptr<Backend> make_cpu_backend(int threads,
                                          Convolutions convolutions = Convolutions::fastest);

/// The widest instruction set that the kernels use on this processor.
std::string cpu_instruction_set();

}  // namespace tilewise
