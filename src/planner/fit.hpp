#pragma once

#include "planner/survey.hpp"

namespace tilewise {

/// The exact bytes of an arrangement's fullest rank.
using Fullest = std::function<Index(const Arrangement&)>;

struct Fit {
  Arrangement arrangement;
  double seconds;
  /// If it does not fit, the room that it needs.
  Index bytes;
  bool fits;
};

/// The fastest way to run an arrangement in `room` bytes, by recomputing values and by
/// micro-batches. If there is none, the way that needs the least; that much room would then do.
Fit fit_into(Index room, Arrangement arrangement, const Survey& survey, const Fullest& fullest);

}  // namespace tilewise
