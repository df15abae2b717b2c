#pragma once

#include "base/shape.hpp"
#include "scalar/operator_table.hpp"

namespace tilewise::cpu {

/// No instruction set has vectors of more entries.
inline constexpr Index max_lanes = 16;

/// Entry i is `data[i & mask]`. A mask of 0 repeats `max_lanes` entries, and others may repeat
/// more.
struct Stream {
  const void* data;
  Index mask;
};

/// Applies a formula to `count` entries, rounded up to `max_lanes`. `result` may be an argument.
/// Meanwhile it fetches as many entries into cache from `later`.
using FormulaLoop = void (*)(const Stream* arguments, void* result, Index count, const void* later);

/// The loop for the best instruction set that this processor has.
FormulaLoop formula_loop(Formula formula, DType dtype);

}  // namespace tilewise::cpu
