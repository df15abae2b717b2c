#pragma once

#include <optional>

#include "backend/cpu/conv/correlation.hpp"
#include "backend/cpu/simd/winograd_lines.hpp"

namespace tilewise::cpu {

using WinogradRules = std::array<WinogradRule, max_spatial_axes>;

/// How Winograd's algorithm takes a correlation. The output is cut into tiles. At each point of
/// their transforms, a matrix of tiles by channels is multiplied by one of channels by filters.
///
/// The smaller of the two is transformed whole. The other streams through the cache, and is
/// transformed, multiplied and dropped piece by piece.
struct WinogradPlan {
  WinogradRules rules;
  Index points;
  /// Tiles along each axis, and in all samples.
  Triple grid;
  Index tiles;
  /// Otherwise the tiles are held whole, and the filter streams.
  bool holds_filter;
  /// The tiles, channels and filters in one product.
  Index block;
  Index chunk;
  Index panel;
  /// The predicted time, in operations of a matrix product.
  double work;
};

/// The quickest plan by a cost model, unless no rule fits the windows.
std::optional<WinogradPlan> plan_winograd(const Correlation& correlation, bool computes_filter);

}  // namespace tilewise::cpu
