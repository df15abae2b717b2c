#pragma once

#include "backend/backend.hpp"
#include "compiler/storage.hpp"

namespace tilewise {

/// The same on every rank, so that messages need no header.
struct FormatPlan : StoragePlan {
  /// By node.
  std::vector<Formats> nodes;
  /// By value.
  std::vector<AxisOrder> orders;
};

/// Layout assignment: chooses the order of each value's axes in memory. Inputs and variables are
/// row-major.
FormatPlan choose_formats(const Graph& graph, const Partition& partition, const Backends& backends);

}  // namespace tilewise
