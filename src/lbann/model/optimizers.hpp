#pragma once

#include "planner/placement.hpp"
#include "proto/experiment.pb.h"
#include "schema/messages.hpp"
#include "transforms/loss_scale.hpp"
#include "transforms/optimizers.hpp"

namespace tilewise {

/// Rejects an optimizer whose settings cannot work.
void check_optimizer(const proto::Optimizer& optimizer);

/// With the usual values for an unset `eps` and for Adam's unset betas.
proto::Optimizer with_defaults(proto::Optimizer optimizer);

OptimizerOptions options_of(const proto::Optimizer& optimizer);

/// None unless the model's `amp` is enabled or the run stores in fp16. It checks the settings.
std::optional<LossScale> loss_scale_of(const proto::Model& model, const Placement& placement);

}  // namespace tilewise
