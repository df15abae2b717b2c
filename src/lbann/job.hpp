#pragma once

#include "lbann/checkpoint_policy.hpp"
#include "lbann/tournament.hpp"
#include "train/trainer.hpp"

namespace tilewise {

/// An experiment that has passed every check, with its data open. Making one does not communicate
/// and computes nothing. It keeps references to `experiment` and `notices`.
struct Job {
  Job(const Experiment& experiment, const Placement& placement, const JobSettings& settings,
      Notices& notices);

  /// Each kind of mini-batch that the run has, with the heaviest first.
  std::vector<GraphRequest> workload() const;

  /// It refers to the job.
  TrainingSetup training_setup();

  bool trains() const { return model.algorithm().limits.allow_a_step(); }

  Data data;
  Model model;
  std::optional<Tournament> tournament;
  std::optional<CheckpointPolicy> checkpoints;
  Callbacks callbacks;
  std::optional<Mixup> mixup;
};

}  // namespace tilewise
