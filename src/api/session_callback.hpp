#pragma once

#include "api/host_variables.hpp"
#include "api/poll_timer.hpp"
#include "lbann/job.hpp"

namespace tilewise {

/// The checkpoint folders that a session's training has saved into.
struct FolderHistory {
  std::set<std::string> all;
  /// That of the last call that took a step. It is empty if that had none.
  std::string last;
  bool has_finished = false;
};

/// Moves a session's variables into a run and out again, and reports progress to the listener.
class SessionCallback final : public Callback {
 public:
  SessionCallback(HostVariables& store, FolderHistory& folders, const Job& job,
                  const std::string& notes, const Listener& listener);

  void on_fresh_start(Run& run) override;
  void on_train_begin(Run& run) override;
  void on_step_begin(Run& run, const MiniBatch& batch) override;
  void on_pass_end(Run& run, const Pass& pass) override;
  void on_exit(Run& run, const std::exception* failure) override;

  void save(Json& states) const override { states["notes"] = notes_; }
  void add_arrays(Snapshot& snapshot) const override { store_.complete(snapshot); }

  bool was_interrupted = false;
  /// Then an error between two steps on one rank leaves all ranks' variables at the same step.
  bool meets_at_each_step = false;
  /// Called once the store has the run's variables.
  std::function<void()> on_taking;

 private:
  /// Rejects resuming if that would undo the session's training, or repeat its last call.
  void require_progress(const StepRunner& runner) const;

  HostVariables& store_;
  FolderHistory& folders_;
  const Job& job_;
  /// Empty for none.
  std::string folder_;
  const std::string& notes_;
  const Listener& listener_;
  PollTimer timer_;
  bool is_fresh_ = false;
  bool has_begun_ = false;
};

}  // namespace tilewise
