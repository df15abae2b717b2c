#pragma once

#include "planner/fit.hpp"

namespace tilewise {

/// What the user leaves to the planner.
struct PlannerOptions {
  bool chooses_split = false;
  /// For all of a rank's memory.
  std::optional<Index> memory_limit;
  /// What a rank takes besides its plan: the program, its libraries and the data.
  Index overhead = 0;
  /// A job of one rank may run in tiles, if nothing else stays within the limit.
  bool allows_out_of_core = false;
};

/// Chooses a strategy for the estimator's model, starting from its present placement. If nothing
/// fits the limit, the error says how much memory, or how many ranks, would do. Ranks that get the
/// same answers from `peak_bytes` make the same choice.
ExecutionStrategy choose_strategy(const CostEstimator& estimator, const PlannerOptions& planning,
                                  const PeakBytes& peak_bytes);

}  // namespace tilewise
