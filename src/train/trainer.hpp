#pragma once

#include "train/checkpointing/manager.hpp"

namespace tilewise {

/// When and how the trainers of a job compete.
struct TournamentSchedule {
  /// A tournament follows each of this many rounds, or else each `interval` steps.
  Index rounds = 0;
  Index interval = 0;
  /// All trainers call it together.
  std::function<void(Run&)> hold;
};

/// What the training loop runs.
struct TrainingSetup {
  Trainable& model;
  Data& data;
  const Callbacks& callbacks;
  /// Each kind of mini-batch that the run has, with the heaviest first.
  std::vector<GraphRequest> workload;
  std::optional<Mixup> mixup;
  std::optional<CheckpointPolicy> checkpoints;
  /// Rejects a checkpoint of another model, or else applies the changes that training had made.
  std::function<void(StepRunner&, const Checkpoint&)> resume_model;
  /// Says why the objective of a training mini-batch was not finite.
  std::function<std::string(StepRunner&, const MiniBatch&)> diagnose;
  std::optional<TournamentSchedule> tournaments;
};

/// Runs training on one rank: its rounds of epochs, each followed by validation, and then the test.
class Trainer {
 public:
  /// Sets the weights, and compiles and allocates for every pass, without communicating.
  Trainer(TrainingSetup setup, const ExecutionStrategy& strategy, Engine& engine, int io_threads,
          Console& console, Notices& notices, TrainerGroup& population, OutputFiles& outputs);

  /// Loads the latest checkpoint, or else the weights that callbacks load.
  void resume();
  /// Throws `Stopped` on a signal, a failed checkpoint or an objective that is not finite.
  void run();

  Index prefetch_bytes() const { return runner_.prefetch_bytes(); }
  const History& history() const { return history_; }

 private:
  void train_and_test();
  void run_round();
  void run_epoch();
  void take_step(Pass& pass);
  void validate();
  /// Returns false, and holds none, if some trainer has ended its training.
  bool hold_tournament(const TournamentSchedule& tournament);
  /// With `may_save`, there may be a checkpoint between any two mini-batches.
  Pass evaluate(Mode mode, Index number, bool is_public, bool may_save);
  /// Runs a mini-batch, and adds it to its pass.
  std::vector<Array> run_batch(const MiniBatch& batch, Pass& pass, bool is_public);
  void end_pass(Pass pass);
  Pass new_pass(Mode mode, Index number) const {
    return {mode, number, 0, std::vector<double>(1 + setup_.model.metrics().size())};
  }

  /// The mini-batch that is likely to run next, in this pass or another.
  std::optional<MiniBatch> following(const MiniBatch& batch) const;
  void require_finite(double objective, const MiniBatch& batch);
  /// This run has taken `seconds` for that many samples of the pass.
  void show_progress(const Pass& pass, Index samples, double seconds);

  TrainingSetup setup_;
  Limits limits_;
  StepRunner runner_;
  TrainingState& state_ = runner_.state;
  History history_;
  Run run_;
  std::optional<CheckpointManager> checkpoints_;
  bool has_rivals_ = true;
};

}  // namespace tilewise
