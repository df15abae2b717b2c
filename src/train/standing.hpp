#pragma once

#include "base/shape.hpp"

namespace tilewise {

/// Where training stands, besides its count of steps. A round is what lies between two tournaments.
struct Standing {
  /// Those that have ended, in all rounds. A limit may end one early.
  Index epochs = 0;
  bool is_in_epoch = false;
  bool owes_validation = false;
  /// Where the next mini-batch begins in the training data.
  Index pass = 0;
  Index place = 0;

  Index tournaments = 0;
  /// The step of the last one.
  Index tournament_step = 0;
  /// The counts from which schedules go: those when this round began. An epoch that a limit cut
  /// short is added to `round_epoch`, so that schedules do not count it.
  Index round_step = 0;
  Index round_epoch = 0;
  /// The counts from which limits go: those when this round, or this call of a session, began.
  Index first_step = 0;
  Index first_epoch = 0;
  /// Of this round's training steps, if there is a limit on them.
  double seconds = 0;
  /// A callback has ended this round.
  bool is_stopped = false;
};

}  // namespace tilewise
