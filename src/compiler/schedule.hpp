#pragma once

#include "compiler/format.hpp"
#include "compiler/partition.hpp"
#include "compiler/program.hpp"

namespace tilewise {

/// Emits one rank's steps: its shard of each node, and the copies and messages between them. Every
/// rank walks the same graph in the same order, so messages match even where tiles are empty. No
/// buffer is reused yet, and updates are copies at the end or at the yield.
Program schedule(const Graph& graph, const Partition& partition, const FormatPlan& formats,
                 int rank);

}  // namespace tilewise
