#pragma once

#include "ir/graph.hpp"
#include "proto/weights.pb.h"
#include "schema/messages.hpp"

namespace tilewise {

/// Rejects an optimizer whose settings cannot work.
void check_optimizer(const proto::Optimizer& optimizer);

/// With the usual values for an unset `eps` and for Adam's unset betas.
proto::Optimizer with_defaults(proto::Optimizer optimizer);

/// Adds one step of the optimizer to the graph, and returns the new weights. Its state and
/// hyperparameters are variables named "<name> <what>", which no weights can be, since their names
/// hold no space. `rate` is what `learning_rate` gave, if that has been called, and the scalar
/// double `rate_factor`, if there is one, scales it in this step.
Value optimize(const proto::Optimizer& optimizer, const std::string& name, Value weights,
               Value gradient, Value rate = {}, Value rate_factor = {});

/// The variable that every optimizer has.
Value learning_rate(const proto::Optimizer& optimizer, const std::string& name, Graph& graph);
inline std::string rate_of(const std::string& weights) { return weights + " learning_rate"; }

}  // namespace tilewise
