#pragma once

#include "train/callback.hpp"

namespace tilewise {

/// An experiment that has passed every check, with its data open. Making one does not communicate
/// and computes nothing. It keeps references to `experiment` and `notices`.
struct Job {
  Job(const Experiment& experiment, const Placement& placement, Index gradient_check_limit,
      Notices& notices);

  Index epochs;
  Data data;
  Model model;
  Callbacks callbacks;
};

}  // namespace tilewise
