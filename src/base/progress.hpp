#pragma once

#include "base/shape.hpp"

namespace tilewise {

/// Training progress after a step. Epochs and steps count from 1, and steps within the epoch.
struct Progress {
  Index epoch;
  Index epochs;
  Index step;
  Index steps;
  /// The mean objective of the epoch so far.
  double loss;
  double samples_per_second;
  double seconds_left;
};

}  // namespace tilewise
