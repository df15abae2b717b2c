#pragma once

#include "schema/experiment.hpp"
#include "train/settings.hpp"

namespace tilewise {

/// Where and when a job saves, from its checkpoint callback and its flags.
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

std::optional<CheckpointPolicy> checkpoint_policy(const Experiment& experiment,
                                                  const JobSettings& settings, Notices& notices);

/// The optimizers and the callbacks that steer them, as text. Training in another call goes on with
/// its schedules if that is the same.
std::string schedule_of(const proto::LbannPB& experiment);

/// Rejects, by name, a setting that would make a resumed run another experiment.
void require_same_experiment(const proto::LbannPB& stored, const proto::LbannPB& present);

}  // namespace tilewise
