#pragma once

#include "compiler/program.hpp"

namespace tilewise {

/// Runs every pass, and returns one rank's program with its kernels built and its memory planned.
/// It does not communicate, so one process can compile for any rank.
Program compile(Graph graph, const Backend& backend, int rank);

/// The arena and the variables together.
Index planned_bytes(const Program& program);

}  // namespace tilewise
