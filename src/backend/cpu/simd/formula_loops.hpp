#pragma once

#include "base/shape.hpp"
#include "scalar/operator_table.hpp"

namespace tilewise::cpu {

/// No instruction set has vectors of more entries.
inline constexpr Index max_lanes = 16;

/// Entry i is `data[i & mask]`. A mask of 0 repeats one vector.
struct Stream {
  const void* data;
  Index mask;
};

/// Applies a formula to `count` entries, rounded up to whole vectors. `result` may be an argument.
using FormulaLoop = void (*)(const Stream* arguments, void* result, Index count);

/// The loop for the best instruction set that this processor has.
FormulaLoop formula_loop(Formula formula, DType dtype);

}  // namespace tilewise::cpu
