#pragma once

#include "compiler/partition.hpp"

namespace tilewise {

/// Each variable is sharded as its first consumer needs. So weights follow their layer's split, and
/// no layer has to say how. With `is_sharded`, as in FSDP, a variable is instead sharded over all
/// of that consumer's ranks.
VariableShardings choose_variable_shardings(const Graph& graph);

}  // namespace tilewise
