#pragma once

#include <functional>
#include <limits>
#include <optional>
#include "schema/experiment.hpp"

namespace tilewise {

/// The stopping criteria. With tournaments, they apply to each round.
struct Limits {
  static constexpr Index none = std::numeric_limits<Index>::max();

  Index epochs = none;
  Index steps = none;
  std::optional<double> seconds;

  bool allow_a_step() const { return epochs > 0 && steps > 0 && seconds != 0.0; }
};

/// How an experiment trains: its `training_algorithm`, or else its `num_epochs`.
struct Algorithm {
  Limits limits;
  std::optional<proto::KFAC> kfac;
  std::optional<proto::LTFB> ltfb;
};

Algorithm algorithm_of(const Experiment& experiment, Notices& notices);

/// Calls `edit` on an algorithm's settings and the nested ones down to SGD, and keeps any changes.
void edit_algorithm(proto::TrainingAlgorithm& algorithm,
                    const std::function<void(ProtoMessage&)>& edit);

}  // namespace tilewise
