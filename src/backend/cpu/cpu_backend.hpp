#pragma once

#include "backend/backend.hpp"

namespace tilewise {

/// Which algorithms float convolutions may use.
enum class Convolutions : std::uint8_t {
  /// The quickest by a cost model.
  fastest,
  /// Plain sums of products only.
  exact,
  /// Winograd's wherever it applies, even at a loss. It lets tests use small tensors.
  winograd,
};

/// Kernels run on `threads` OpenMP threads. Make it on the thread that will use it.
std::unique_ptr<Backend> make_cpu_backend(int threads,
                                          Convolutions convolutions = Convolutions::fastest);

}  // namespace tilewise
