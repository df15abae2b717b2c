#pragma once

#include "io/checkpoint.hpp"
#include "train/history.hpp"
#include "train/learner.hpp"

namespace tilewise {

/// Weights, optimizer state, data position and `history`. Saving it fails on a NaN.
Snapshot snapshot_of(const Learner& learner, const History& history);

/// The reverse, for the same experiment on any split. It rejects data that has changed.
void restore(const Checkpoint& checkpoint, Learner& learner, History& history);

/// Merges in the experiment that a checkpoint was trained with.
void load_experiment(const Checkpoint& checkpoint, Experiment& experiment);
FieldShapes fields_of(const Checkpoint& checkpoint);

}  // namespace tilewise
