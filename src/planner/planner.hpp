#pragma once

#include "planner/fit.hpp"

namespace tilewise {

/// What the user leaves to the planner.
struct Brief {
  bool chooses_split = false;
  /// For all of a rank's memory.
  std::optional<Index> memory_limit;
  /// What a rank takes besides its plan: the program, its libraries and the data.
  Index overhead = 0;
};

/// Arranges the survey's model, starting from its present placement. If nothing fits the limit, it
/// rejects that with how much memory, or how many ranks, would do. Ranks that get the same answers
/// from `fullest` make the same choice.
Arrangement choose_arrangement(const Survey& survey, const Brief& brief, const Fullest& fullest);

}  // namespace tilewise
