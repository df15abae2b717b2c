#pragma once

#include "schema/algorithm.hpp"

namespace tilewise {

/// The progress of training. A round is what lies between two tournaments.
struct TrainingState {
  /// The training steps so far.
  Index step = 0;
  /// The epochs that have ended, in all rounds. A limit may end one early.
  Index epochs = 0;
  bool is_in_epoch = false;
  bool owes_validation = false;
  /// Where the next mini-batch begins in the training data.
  Index pass = 0;
  Index place = 0;

  Index tournaments = 0;
  /// The step of the last tournament.
  Index tournament_step = 0;
  /// The origins of schedules: the counts when this round began. An epoch that a limit cut short is
  /// added to `round_epoch`, so that schedules do not count it.
  Index round_step = 0;
  Index round_epoch = 0;
  /// The origins of limits: the counts when this round, or this call of a session, began.
  Index first_step = 0;
  Index first_epoch = 0;
  /// The time of this round's training steps, if there is a limit on it.
  double seconds = 0;
  /// A callback has ended this round.
  bool is_stopped = false;

  /// The counts that schedules go by, which start again in each round.
  Index local_step() const { return step - round_step; }
  Index local_epochs() const { return epochs - round_epoch; }
  /// The counts that limits go by, which also start again in each call of a session.
  Index steps_done() const { return step - first_step; }
  Index epochs_done() const { return epochs - first_epoch; }
  bool has_reached(const Limits& limits) const {
    return is_stopped || epochs_done() >= limits.epochs || steps_done() >= limits.steps ||
           (limits.seconds && seconds >= *limits.seconds);
  }
};

}  // namespace tilewise
