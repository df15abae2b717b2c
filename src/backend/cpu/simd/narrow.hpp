#pragma once

#include <cstddef>
#include "backend/cpu/simd/blocks.hpp"
#include "base/dtype.hpp"

namespace tilewise::cpu {

/// Conversions between a block of a narrow type and a dense row-major matrix of floats.
struct NarrowRoutines {
  void (*widen)(const std::byte* source, const Block& block, float* dense);
  /// Rounds to the nearest, and ties to even.
  void (*narrow)(const float* dense, const Block& block, std::byte* target);
};

NarrowRoutines narrow_routines(DType dtype);

}  // namespace tilewise::cpu
