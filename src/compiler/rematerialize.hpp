#pragma once

#include "ir/graph.hpp"

namespace tilewise {

/// Lets a GPU's fused passes compute a value again instead of reading it, where that moves fewer
/// bytes. A value that no reader needs any more is not stored. So a dropout's mask, a one-hot
/// target, a log-softmax and a ReLU's masked gradient never reach memory.
void rematerialize(Graph& graph);

}  // namespace tilewise
