#pragma once

#include <limits>
#include <optional>
#include "data/given.hpp"

namespace tilewise {

/// What flags, or a program that calls the library, add to an experiment.
struct JobSettings {
  /// How many entries of each weights object a gradient check probes.
  Index gradient_check_limit = std::numeric_limits<Index>::max();
  DataSettings data;
  std::optional<std::string> checkpoint_folder;
  std::optional<std::string> restart_folder;
  std::optional<Index> kept_checkpoints;
  /// The most seconds between two checkpoints.
  std::optional<double> checkpoint_interval;
  bool allows_changed_data = false;
  /// For the weights to start from.
  std::optional<std::string> weights_folder;
  bool loads_partial_weights = false;
  std::optional<std::string> tensorboard;
  std::optional<std::string> metrics_csv;
  /// `print` also shows figures over all trainers.
  bool global_statistics = false;
};

}  // namespace tilewise
