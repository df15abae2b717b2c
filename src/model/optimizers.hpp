#pragma once

#include "ir/graph.hpp"
#include "proto/weights.pb.h"
#include "schema/messages.hpp"

namespace tilewise {

/// Refuses an optimizer that is not implemented, or whose settings cannot work.
void check_optimizer(const proto::Optimizer& optimizer, Notices& notices);

/// Adds one step of the optimizer to the graph, and returns the new weights. Its state and
/// hyperparameters are variables named "<name> <what>", which no weights can be, since their names
/// hold no space.
Value optimize(const proto::Optimizer& optimizer, const std::string& name, Value weights,
               Value gradient);

}  // namespace tilewise
