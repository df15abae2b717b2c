#pragma once

#include "ir/graph.hpp"

namespace tilewise {

/// Throws if a value is used before it is defined or defined twice, or if a node's signature does
/// not fit its types.
void verify(const Graph& graph);

}  // namespace tilewise
