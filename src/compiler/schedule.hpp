#pragma once

#include "compiler/format.hpp"
#include "compiler/partition.hpp"
#include "compiler/program.hpp"

namespace tilewise {

/// Writes out one rank's steps: its share of each node, and the copies and messages between them.
/// Every rank walks the same graph in the same order, so messages match even where tiles are empty.
/// Each buffer is still its own, and updates are copies at the end.
Program schedule(const Graph& graph, const Partition& partition, const FormatPlan& formats,
                 int rank);

}  // namespace tilewise
