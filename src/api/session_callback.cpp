#include "api/session_callback.hpp"

#include <cmath>

#include "train/report.hpp"

namespace tilewise {

SessionCallback::SessionCallback(HostVariables& store, FolderHistory& folders, const Job& job,
                                 const std::string& notes, const Listener& listener)
    : store_(store),
      folders_(folders),
      job_(job),
      notes_(notes),
      listener_(listener),
      timer_(listener) {
  // Lexically, since the folder may not exist yet.
  if (job.checkpoints && !job.checkpoints->folder.empty())
    folder_ = (std::filesystem::absolute(job.checkpoints->folder) / "").lexically_normal();
}

void SessionCallback::on_fresh_start(Run& run) {
  is_fresh_ = true;
  if (!job_.trains()) store_.require_weights_of(model_of(run.runner));
  store_.give_to(run.runner, job_.callbacks);
}

void SessionCallback::on_train_begin(Run& run) {
  if (!is_fresh_ && job_.trains()) require_progress(run.runner);
  has_begun_ = true;
}

void SessionCallback::require_progress(const StepRunner& runner) const {
  if (!folders_.all.contains(folder_)) return;
  const std::string folder = job_.checkpoints.value_or(CheckpointPolicy()).folder;
  if (folders_.last != folder_)
    reject(
        "resuming from '{}' would go back to step {}, though the model has since trained up to "
        "step {}. Choose another folder.",
        folder, runner.state.step, store_.step);
  if (folders_.has_finished && runner.state.has_reached(runner.model.limits()) && !job_.tournament)
    reject(
        "this would train nothing: with a checkpoint folder, epochs and steps count from its "
        "first, and '{}' has {} epoch(s) and {} step(s). Ask for more than that.",
        folder, runner.state.epochs_done(), runner.state.steps_done());
}

void SessionCallback::on_step_begin(Run& run, const MiniBatch& /*batch*/) {
  timer_.beat();
  if (meets_at_each_step) run.runner.runtime.communicator.combine_all(0, Reduction::sum);
}

void SessionCallback::on_pass_end(Run& run, const Pass& pass) {
  if (listener_.pass && run.is_writer())
    listener_.pass(format_pass(pass, run.runner.model.metrics()));
}

void SessionCallback::on_exit(Run& run, const std::exception* failure) {
  was_interrupted = dynamic_cast<const Interrupted*>(failure) != nullptr;
  const std::vector<StepRecord>& steps = run.history.steps;
  const bool has_diverged = !steps.empty() && !std::isfinite(steps.back().objective);
  if (!job_.trains() || !has_begun_ || has_diverged) return;
  store_.take_from(run.runner, job_.callbacks);
  on_taking();
  if (steps.empty()) return;
  if (!folder_.empty()) folders_.all.insert(folder_);
  folders_.last = folder_;
  folders_.has_finished = failure == nullptr;
}

}  // namespace tilewise
