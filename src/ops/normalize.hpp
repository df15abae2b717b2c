#pragma once

#include <functional>

#include "ops/map.hpp"

namespace tilewise {

/// The groups of entries that are normalized together, and how their statistics are estimated.
struct Population {
  /// The axes that the statistics reduce over.
  Axes axes;
  /// The number of entries in each population.
  Term count;
  /// The divisor of the sum of squared deviations.
  Term divisor;
  double epsilon = 0;
  /// A lower bound on the variance. The gradient ignores the clamp.
  double floor = 0;
  /// If a population spans more than `axes`, maps each sum along `axes` to its population's total.
  std::function<Value(Value)> pool = std::identity();
};

/// A population that reduces over `axes`, with the biased variance.
Population population_along(Value x, const Axes& axes, double epsilon);

/// Group normalization of a batch: each of `groups` runs of channels, over all of a sample.
Population population_of_groups(Value x, Index groups, double epsilon);

struct Normalized {
  Value y;
  Value mean;
  Value variance;
};

/// `scale * (x - mean) / sqrt(variance + epsilon) + bias`, with gradients through the statistics.
/// `scale` and `bias` are optional, and constant along the population's axes.
Normalized normalize(Value x, const Population& population, Value scale = {}, Value bias = {});

}  // namespace tilewise
