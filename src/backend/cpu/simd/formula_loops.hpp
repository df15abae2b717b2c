#pragma once

#include "base/shape.hpp"
#include "scalar/operator_table.hpp"

namespace tilewise::cpu {

/// The most lanes that a vector has in any instruction set.
inline constexpr Index max_lanes = 16;

/// Entry i is `data[i & mask]`. A mask of 0 repeats `max_lanes` entries, and other masks may repeat
/// a longer period.
struct Stream {
  const void* data;
  Index mask;
};

/// Applies a formula to `count` entries, rounded up to `max_lanes`. `result` may alias an argument.
/// Also prefetches `count` entries at `later`.
using FormulaLoop = void (*)(const Stream* arguments, void* result, Index count, const void* later);

/// The loop for the best instruction set that this processor has.
FormulaLoop formula_loop(Formula formula, DType dtype);

}  // namespace tilewise::cpu
