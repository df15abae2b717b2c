#pragma once

#include "compiler/program.hpp"
#include "ir/graph.hpp"

namespace tilewise {

/// Moves each view to just before its first reader, so that looking at a value in another shape
/// does not count as needing it.
void sink_views(Graph& graph);

/// Moves each kernel that writes far more than it reads to just before the kernel that reads that.
/// A large weight gradient that need not travel then meets its update, and may join it in a chain.
void sink_expansions(Program& program);

}  // namespace tilewise
