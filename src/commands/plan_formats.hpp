#pragma once

#include "commands/plan_report.hpp"

namespace tilewise {

/// A table of the layers with their messages, then memory and time. `overhead` is what a rank takes
/// besides its plan.
std::string format_plan(const PlanReport& plan, const Model& model, Index overhead);

/// The JSON of `plan --report`.
std::string plan_as_json(const PlanReport& plan, const Model& model, Index overhead);

/// The layers as a Graphviz graph, with a colour for each split.
std::string plan_as_dot(const PlanReport& plan, const Model& model);

}  // namespace tilewise
