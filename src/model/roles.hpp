#pragma once

#include <set>
#include "model/wiring.hpp"

namespace tilewise {

/// The data fields that each layer depends on, by layer number.
std::vector<std::set<std::string>> fields_behind(const Wiring& wiring);

/// The last layer that depends on the samples alone, and that the objective compares with another
/// field.
std::optional<int> prediction_layer(const Experiment& experiment, const Wiring& wiring);

}  // namespace tilewise
