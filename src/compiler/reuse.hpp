#pragma once

#include "compiler/program.hpp"

namespace tilewise {

/// Sets each buffer's lifetime. Outputs last to the yield that delivers them, or to the end.
void measure_lifetimes(Program& program);

/// Computes updates in place in their variables, and other results over operands at their last use,
/// wherever nothing still needs the old contents.
void reuse_buffers(Program& program);

}  // namespace tilewise
