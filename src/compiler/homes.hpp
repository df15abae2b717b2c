#pragma once

#include "compiler/partition.hpp"

namespace tilewise {

/// Each rank stores the part of a variable that the variable's first reader needs there. So weights
/// are split wherever their layer is, and no layer has to say how. Sharded variables are instead
/// spread over all of that reader's ranks.
Homes choose_homes(const Graph& graph);

}  // namespace tilewise
