#pragma once

#include "ir/graph.hpp"

namespace tilewise {

/// Removes composites' markers, reshapes of reshapes and of inputs, and nodes that nothing needs.
void simplify(Graph& graph);

}  // namespace tilewise
