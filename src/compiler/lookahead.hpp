#pragma once

#include "ir/graph.hpp"

namespace tilewise {

/// By value and axis: how many more entries its readers would have to reshard if it were cut into
/// `parts` along that axis, than along its best one. It is at most the value's own size, since the
/// cut can always move.
std::vector<std::vector<double>> later_resharding(const Graph& graph, int parts);

}  // namespace tilewise
