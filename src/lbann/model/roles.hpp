#pragma once

#include <set>
#include "lbann/model/wiring.hpp"

namespace tilewise {

/// The data fields that each layer depends on, by layer number.
std::vector<std::set<std::string>> fields_behind(const Wiring& wiring);

/// Whether the Python package has added the objective.
bool is_from_python(const Wiring& wiring);

/// The last layer that depends on the samples alone, and that the objective compares with another
/// field. Without an objective, it is the layer that no other reads, if there is just one.
std::optional<int> prediction_layer(const Experiment& experiment, const Wiring& wiring);

/// The name of that layer, unless one is `wanted`. It rejects an experiment that has none.
std::string prediction_or(const std::string& wanted, const Experiment& experiment);

/// The experiment with just the layers that one needs, and with no objective, metric or callback.
proto::LbannPB cut_down(const Experiment& experiment, const std::string& layer);

}  // namespace tilewise
