#pragma once

#include "planner/cost_estimator.hpp"

namespace tilewise {

/// The exact bytes of a strategy's fullest rank.
using PeakBytes = std::function<Index(const ExecutionStrategy&)>;

struct Fit {
  ExecutionStrategy strategy;
  double seconds;
  /// If it does not fit, the memory that it needs.
  Index bytes;
  bool fits;
};

/// The fastest way to run a strategy in `room` bytes, by activation checkpointing and gradient
/// accumulation. If there is none, the way that needs the least memory.
Fit fit_into(Index room, ExecutionStrategy strategy, const CostEstimator& estimator,
             const PeakBytes& peak_bytes);

}  // namespace tilewise
