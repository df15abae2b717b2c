#pragma once

#include "ir/graph.hpp"

namespace tilewise {

/// Replaces every map, reduction and constant by as few `Fused` nodes as it can.
///
/// A node only ever moves later, to a group that runs before everything else that reads it. So no
/// cycle can form, and backward work never moves into the forward pass.
void fuse(Graph& graph);

}  // namespace tilewise
