#pragma once

#include <chrono>
#include "io/checkpoint.hpp"
#include "io/checkpoint_folder.hpp"
#include "train/callback.hpp"
#include "train/checkpoint_policy.hpp"
#include "train/stop_signals.hpp"

namespace tilewise {

/// Resumes a run, saves it when that is due, and stops it on a signal. All ranks make each call.
class Keeper {
 public:
  /// An `interim` checkpoint is one that time alone has brought about, and the next replaces it.
  /// `changed` saves a step again.
  enum class Occasion : std::uint8_t { regular, interim, changed };

  /// It takes the folder for this job alone, and catches the signals.
  Keeper(CheckpointPolicy policy, Run& run, const Callbacks& callbacks);

  /// False if there is nothing to resume from.
  bool resume();
  /// Between two steps, or two passes. It throws `Stopped` after a signal.
  void at_boundary();
  /// Unless this step has been saved.
  void save(Occasion occasion = Occasion::regular);

  /// A sentence on what is left if the run ends now.
  std::string what_is_kept() const;

 private:
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;

  void take_folder();
  /// The latest checkpoint after as many tournaments as all trainers have one for.
  std::optional<Checkpoint> find_common(const std::string& folder, Checkpoint::Damaged damaged);
  void note_fingerprint();
  bool is_due() const;
  bool is_interim_due() const;

  CheckpointPolicy policy_;
  Run& run_;
  const Callbacks& callbacks_;
  Communicator& ranks_;
  std::optional<FolderLock> lock_;
  std::optional<StopSignals> signals_;
  /// Of the data, on rank 0.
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
