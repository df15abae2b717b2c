#pragma once

#include <functional>

#include "ops/map.hpp"

namespace tilewise {

/// Which entries share their statistics, and how those are estimated.
struct Population {
  /// Entries that differ only along these axes belong together.
  Axes axes;
  /// The number of entries in each population.
  Term count;
  /// What the sum of squared deviations is divided by.
  Term divisor;
  double epsilon = 0;
  /// The least variance. The gradient takes no notice of it.
  double floor = 0;
  /// Where populations are wider still, turns each sum along `axes` into its population's total.
  std::function<Value(Value)> pool = std::identity();
};

/// The entries that differ only along `axes`, with their count as the divisor.
Population population_along(Value x, const Axes& axes, double epsilon);

struct Normalized {
  Value y;
  Value mean;
  Value variance;
};

/// `scale * (x - mean) / sqrt(variance + epsilon) + bias`, with gradients through the statistics.
/// `scale` and `bias` are constant along the population's axes, and either may be none.
Normalized normalize(Value x, const Population& population, Value scale = {}, Value bias = {});

}  // namespace tilewise
