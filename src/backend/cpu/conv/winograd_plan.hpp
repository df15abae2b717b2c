#pragma once

#include <optional>

#include "backend/cpu/conv/correlation.hpp"
#include "backend/cpu/simd/winograd_lines.hpp"

namespace tilewise::cpu {

using WinogradRules = std::array<WinogradRule, max_spatial_axes>;

/// The blocking of a Winograd convolution. The output is split into tiles. At each point of the
/// transform, a tiles x channels matrix is multiplied by a channels x filters matrix.
///
/// The smaller of the two is transformed up front. The other streams through the cache, and is
/// transformed, multiplied and discarded piece by piece.
struct WinogradPlan {
  WinogradRules rules;
  Index points;
  /// The number of tiles along each axis, and the total over all samples.
  Triple grid;
  Index tiles;
  /// If true, the filter is transformed up front and the tiles stream. If false, the reverse.
  bool holds_filter;
  /// The tiles, channels and filters in one product.
  Index block;
  Index chunk;
  Index panel;
  /// The predicted cost, in matmul FLOPs.
  double work;
};

/// The fastest plan by a cost model, or nullopt if no rule fits the windows.
std::optional<WinogradPlan> plan_winograd(const Correlation& correlation, bool computes_filter);

}  // namespace tilewise::cpu
