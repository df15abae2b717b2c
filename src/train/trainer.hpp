#pragma once

#include "train/job.hpp"
#include "train/keeper.hpp"

namespace tilewise {

/// Runs a job on one rank: its epochs, each followed by validation, and then the test.
class Trainer {
 public:
  /// Sets the weights, and compiles and takes memory for every pass, without communicating.
  Trainer(Job& job, const Arrangement& arrangement, Runtime& runtime, int io_threads,
          Console& console, Notices& notices);

  /// Takes up the latest checkpoint, or else the weights that callbacks load.
  void resume();
  /// Throws `Stopped` on a signal, a failed checkpoint or an objective that is not finite.
  void run();

  Index prefetch_bytes() const { return learner_.prefetch_bytes(); }
  const History& history() const { return history_; }

 private:
  void run_pass(Mode mode, Index epoch);
  /// The mini-batch that runs next, in this pass or another.
  std::optional<MiniBatch> following(const MiniBatch& batch) const;
  void require_finite(double objective, const MiniBatch& batch);
  /// This run has taken `seconds` for that many samples of the pass.
  void show_progress(const Pass& pass, Index samples, double seconds);

  Job& job_;
  Learner learner_;
  History history_;
  Run run_;
  std::optional<Keeper> keeper_;
};

}  // namespace tilewise
