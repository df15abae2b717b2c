#pragma once

#include "planner/forecast.hpp"

namespace tilewise {

/// A table of the layers with their messages, then memory and time. `overhead` is what a rank takes
/// besides its plan.
std::string format_forecast(const Forecast& forecast, const Model& model, Index overhead);

/// The JSON of `plan --report`.
std::string forecast_as_json(const Forecast& forecast, const Model& model, Index overhead);

/// The layers as a Graphviz graph, with a colour for each split.
std::string forecast_as_dot(const Forecast& forecast, const Model& model);

}  // namespace tilewise
