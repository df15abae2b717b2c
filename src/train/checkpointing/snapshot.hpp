#pragma once

#include "io/checkpoint.hpp"
#include "train/history.hpp"
#include "train/step_runner.hpp"

namespace tilewise {

/// Weights, optimizer state, data position and `history`. Saving it fails on a NaN.
Snapshot snapshot_of(const StepRunner& runner, const History& history);

/// The reverse, for the same experiment on any split. It rejects data that has changed.
void restore(const Checkpoint& checkpoint, StepRunner& runner, History& history);

/// Merges in the experiment that a checkpoint was trained with.
void load_experiment(const Checkpoint& checkpoint, Experiment& experiment);
FieldShapes fields_of(const Checkpoint& checkpoint);

/// The reader of the first role, which states the `orientation` that its scans were given.
proto::Reader training_reader(const proto::LbannPB& experiment, const std::string& orientation);
/// The same for a run's checkpoint, or for the training that a saved model has had.
proto::Reader training_reader(const Checkpoint& checkpoint);
/// Rejects scans in another orientation than in training, unless their reader asks for that.
void require_same_orientation(const Checkpoint& checkpoint, const Data& data);

}  // namespace tilewise
