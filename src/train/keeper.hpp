#pragma once

#include <chrono>
#include "base/open_file.hpp"
#include "io/checkpoint.hpp"
#include "train/callback.hpp"
#include "train/checkpoint_policy.hpp"

namespace tilewise {

/// Resumes a run, saves it when that is due, and stops it on a signal. All ranks make each call.
class Keeper {
 public:
  /// It takes the folder for this job alone, and catches the signals.
  Keeper(CheckpointPolicy policy, Run& run, const Callbacks& callbacks);
  Keeper(const Keeper&) = delete;
  Keeper& operator=(const Keeper&) = delete;
  ~Keeper();

  /// False if there is nothing to resume from.
  bool resume();
  /// Between two steps, or two passes. It throws `Stopped` after a signal.
  void at_boundary();
  /// Unless this step has been saved, and nothing `has_changed` since.
  void save(bool has_changed = false);

  /// A sentence on what is left if the run ends now.
  std::string what_is_kept() const;

 private:
  void take_folder();
  /// The latest checkpoint after as many tournaments as all trainers have one for.
  std::optional<Checkpoint> find_common(const std::string& folder, Checkpoint::Damaged damaged);
  bool is_due() const;

  CheckpointPolicy policy_;
  Run& run_;
  const Callbacks& callbacks_;
  Communicator& ranks_;
  std::optional<OpenFile> lock_;
  std::string latest_;
  /// -1 until the folder has a checkpoint of this run.
  Index saved_step_ = -1;
  std::chrono::steady_clock::time_point saved_time_ = std::chrono::steady_clock::now();
};

}  // namespace tilewise
