#pragma once

#include <optional>

#include "base/shape.hpp"

namespace tilewise {

/// Where and when a job saves.
struct CheckpointPolicy {
  /// Empty if it only resumes.
  std::string folder;
  /// For when `folder` has no checkpoint yet.
  std::string restart_folder;
  /// Each is an interval, or 0.
  std::vector<Index> epochs;
  std::vector<Index> steps;
  double seconds = 0;
  Index keep = 3;
  /// The most seconds without a checkpoint. By default, it follows from how long a save takes.
  std::optional<double> interval;
  bool allows_changed_data = false;
};

}  // namespace tilewise
