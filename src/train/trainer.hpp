#pragma once

#include "train/job.hpp"
#include "train/keeper.hpp"

namespace tilewise {

/// Runs a job on one rank: its rounds of epochs, each followed by validation, and then the test.
class Trainer {
 public:
  /// Sets the weights, and compiles and takes memory for every pass, without communicating.
  Trainer(Job& job, const Arrangement& arrangement, Runtime& runtime, int io_threads,
          Console& console, Notices& notices, TrainerGroup& population, OutputFiles& outputs);

  /// Takes up the latest checkpoint, or else the weights that callbacks load.
  void resume();
  /// Throws `Stopped` on a signal, a failed checkpoint or an objective that is not finite.
  void run();

  Index prefetch_bytes() const { return learner_.prefetch_bytes(); }
  const History& history() const { return history_; }

 private:
  void train_and_test();
  void run_round();
  void run_epoch();
  void take_step(Pass& pass);
  void validate();
  /// Returns false, and holds none, if some trainer has ended its training.
  bool hold_tournament(const Tournament& tournament);
  /// With `may_save`, there may be a checkpoint between any two mini-batches.
  Pass evaluate(Mode mode, Index number, bool is_public, bool may_save);
  /// Runs a mini-batch, and adds it to its pass.
  std::vector<Array> run_batch(const MiniBatch& batch, Pass& pass, bool is_public);
  void end_pass(Pass pass);
  Pass new_pass(Mode mode, Index number) const {
    return {mode, number, 0, std::vector<double>(1 + job_.model.metrics().size())};
  }

  /// The mini-batch that is likely to run next, in this pass or another.
  std::optional<MiniBatch> following(const MiniBatch& batch) const;
  void require_finite(double objective, const MiniBatch& batch);
  /// This run has taken `seconds` for that many samples of the pass.
  void show_progress(const Pass& pass, Index samples, double seconds);

  Job& job_;
  Limits limits_;
  Learner learner_;
  Standing& standing_ = learner_.standing;
  History history_;
  Run run_;
  std::optional<Keeper> keeper_;
  bool has_rivals_ = true;
};

}  // namespace tilewise
