#pragma once

#include <chrono>
#include "io/checkpoint.hpp"
#include "io/checkpoint_folder.hpp"
#include "train/callback.hpp"
#include "train/checkpointing/policy.hpp"
#include "train/checkpointing/stop_signals.hpp"

namespace tilewise {

/// Resumes a run, saves it when that is due, and stops it on a signal. All ranks make each call.
class CheckpointManager {
 public:
  /// An `interim` checkpoint is triggered by time alone, and the next replaces it. `changed` saves
  /// a step again.
  enum class Occasion : std::uint8_t { regular, interim, changed };

  /// Locks the folder for this job, and catches the signals.
  CheckpointManager(CheckpointPolicy policy, Run& run, const Callbacks& callbacks);

  /// False if there is nothing to resume from. `check_model` sees the checkpoint before it is
  /// loaded.
  bool resume(const std::function<void(const Checkpoint&)>& check_model);
  /// Between two steps, or two passes. It throws `Stopped` after a signal.
  void at_boundary();
  /// Unless this step has been saved.
  void save(Occasion occasion = Occasion::regular);

  /// A sentence on what is saved if the run ends now.
  std::string what_is_kept() const;

 private:
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;

  void take_folder();
  /// The latest checkpoint of a round that all trainers have saved.
  std::optional<Checkpoint> find_common(const std::string& folder, Checkpoint::Damaged damaged);
  void note_fingerprint();
  bool is_due() const;
  bool is_interim_due() const;

  CheckpointPolicy policy_;
  Run& run_;
  const Callbacks& callbacks_;
  Communicator& ranks_;
  std::optional<FolderLock> lock_;
  std::unique_ptr<StopSignals> signals_;
  /// The data's fingerprint, on rank 0.
  Json fingerprint_ = Json::object();
  std::string latest_;
  /// Empty unless the latest is an interim one.
  std::string interim_;
  /// -1 until the folder has a checkpoint of this run.
  Index saved_step_ = -1;
  /// The end of the last regular save, of the last of any kind, and of the last boundary.
  Clock::time_point saved_time_ = Clock::now();
  Clock::time_point interim_time_ = saved_time_;
  Clock::time_point boundary_time_ = saved_time_;
  Seconds last_save_{};
  Seconds longest_step_{};
};

}  // namespace tilewise
