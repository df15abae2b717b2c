#pragma once

#include "ir/graph.hpp"

namespace tilewise {

/// The narrow type that a value is explicitly rounded to, as under PyTorch's autocast.
struct Rounding {
  /// Set if its only reader rounds it.
  std::optional<DType> next;
  /// Set if all its readers do, perhaps after views, additions such as a bias's, and masks.
  std::optional<DType> eventual;
};

/// By value, for a fused graph.
std::vector<Rounding> later_roundings(const Graph& graph);

}  // namespace tilewise
