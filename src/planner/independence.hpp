#pragma once

#include "ir/graph.hpp"

namespace tilewise {

/// True if the objective of a mini-batch is the mean of those of its samples, so that gradient
/// accumulation gives the same answer.
bool keeps_samples_apart(Graph graph);

}  // namespace tilewise
