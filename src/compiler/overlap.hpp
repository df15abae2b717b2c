#pragma once

#include "compiler/program.hpp"

namespace tilewise {

/// Overlaps halo exchanges with work: a kernel that waits for its halos becomes one for the
/// interior, before the wait, and one for each boundary, after it.
///
/// Each part reads the other operands again, so it is done only where those are smaller than the
/// halos. It also needs halos that arrive in place, along the outermost axis in memory. A GPU
/// does without it if it has other work during the exchange.
void overlap_halos(Program& program);

}  // namespace tilewise
