#pragma once

#include "compiler/program.hpp"

namespace tilewise {

/// Sets each buffer's lifetime. Outputs last to the end.
void measure_lifetimes(Program& program);

/// Computes updates straight into their variables, and other results over operands that die there,
/// wherever nothing still needs the old contents.
void reuse_buffers(Program& program);

}  // namespace tilewise
