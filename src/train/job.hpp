#pragma once

#include "train/callback.hpp"

namespace tilewise {

inline Purpose purpose_of(Mode mode) {
  return mode == Mode::train ? Purpose::train : Purpose::evaluate;
}

/// An experiment that has passed every check, with its data open. Making one does not communicate
/// and computes nothing. It keeps references to `experiment` and `notices`.
struct Job {
  Job(const Experiment& experiment, const Placement& placement, Index gradient_check_limit,
      Notices& notices);

  /// Each kind of mini-batch that the run has, with the heaviest first.
  std::vector<GraphRequest> workload() const;

  Index epochs;
  Data data;
  Model model;
  Callbacks callbacks;
};

}  // namespace tilewise
