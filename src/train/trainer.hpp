#pragma once

#include "train/job.hpp"

namespace tilewise {

/// Runs a job on one rank: its epochs, each followed by validation, and then the test.
class Trainer {
 public:
  /// Sets the weights, and compiles and takes memory for every pass, without communicating.
  Trainer(Job& job, const Arrangement& arrangement, Runtime& runtime, Console& console);

  void run();

  const History& history() const { return history_; }

 private:
  void run_pass(Mode mode, Index epoch);
  void show_progress(const Pass& pass, double seconds);

  Job& job_;
  Learner learner_;
  History history_;
  Run run_;
};

}  // namespace tilewise
