#pragma once

#include "lbann/settings.hpp"
#include "schema/experiment.hpp"
#include "train/checkpointing/policy.hpp"

namespace tilewise {

/// From the experiment's checkpoint callback and the flags.
std::optional<CheckpointPolicy> checkpoint_policy(const Experiment& experiment,
                                                  const JobSettings& settings, Notices& notices);

/// The optimizers and the callbacks that change them, as text. Training in another call continues
/// its schedules if that is the same.
std::string schedule_of(const proto::LbannPB& experiment);

/// Rejects, by name, a setting that would make a resumed run another experiment.
void require_same_experiment(const proto::LbannPB& stored, const proto::LbannPB& present);

}  // namespace tilewise
