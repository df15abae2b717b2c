#pragma once

#include "compiler/program.hpp"

namespace tilewise {

/// Places the buffers so that those alive at the same time do not overlap, and sets `arenas` and
/// `frame`.
void plan_arena(Program& program);

}  // namespace tilewise
