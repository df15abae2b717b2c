#include "train/checkpointing/manager.hpp"

#include <csignal>
#include <filesystem>
#include "data/fingerprint.hpp"
#include "train/checkpointing/snapshot.hpp"

namespace tilewise {

namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

/// By default, an interim checkpoint comes after this long, or after this many times a save's time.
constexpr auto least_interval = 60s;
constexpr int interval_per_save = 20;

bool is_folder_of_a_run(const fs::path& folder) {
  return fs::exists(folder / run_lock_file) || !checkpoints_in(folder).empty();
}

}  // namespace

CheckpointManager::CheckpointManager(CheckpointPolicy policy, Run& run, const Callbacks& callbacks)
    : policy_(std::move(policy)),
      run_(run),
      callbacks_(callbacks),
      ranks_(run.runner.runtime.communicator) {
  // No rank looks for the folder before it is there, since NFS would remember that it was missing.
  ranks_.on_first_rank([&] { make_folder(policy_.folder); });
  const bool is_for_several = run.population.size() > 1;
  for (std::string* folder : {&policy_.folder, &policy_.restart_folder}) {
    if (folder->empty()) continue;
    ranks_.on_first_rank([&] {
      if (is_folder_of_a_run(is_for_several ? *folder : *folder + "/trainer0"))
        reject("'{}' has the checkpoints of {}. Run as many, or choose another folder.", *folder,
               is_for_several ? "one trainer" : "several trainers");
    });
    if (is_for_several) *folder += fmt::format("/trainer{}", run.population.index());
  }
  if (policy_.folder.empty()) return;
  ranks_.on_first_rank([&] { take_folder(); });
  ranks_.together([&] {
    if (!fs::exists(fs::path(policy_.folder) / run_lock_file))
      reject("rank {} does not see the folder '{}'. Use a file system that all ranks share.",
             ranks_.rank(), policy_.folder);
  });
  // No rank starts a step before all can catch a signal.
  ranks_.together([&] { signals_ = std::make_unique<StopSignals>(); });
  signals_->allow(least_interval);
}

void CheckpointManager::take_folder() {
  make_folder(policy_.folder);
  if (fs::exists(fs::path(policy_.folder) / manifest_file))
    reject("'{}' is one checkpoint. Name the folder above it, or pass it as --restart_dir.",
           policy_.folder);
  lock_.emplace(policy_.folder, FolderLock::Holder::run);
}

std::optional<Checkpoint> CheckpointManager::find_common(const std::string& folder,
                                                         Checkpoint::Damaged damaged) {
  const auto round_of = [](const std::optional<Checkpoint>& some) {
    return some ? some->state().value("/standing/tournaments"_json_pointer, 0.0) : 0;
  };
  std::optional<Checkpoint> found = Checkpoint::find(ranks_, folder, damaged, run_.notices);
  if (const int trainers = found ? found->state().value("trainers", 1) : run_.population.size();
      trainers != run_.population.size() && run_.population.size() > 1)
    reject(
        "'{}' was saved by one of {} trainers, but the job has {}. Run as many, or choose another "
        "folder.",
        folder, trainers, run_.population.size());
  // Trainers synchronize only at tournaments, so the checkpoints of one round belong together.
  const double latest = round_of(found);
  while (run_.population.synchronize(TrainerGroup::Reason::figures)) {
    const auto [least, most] = std::ranges::minmax(run_.population.gather(round_of(found)));
    if (least == most) break;
    while (found && round_of(found) > least)
      found = Checkpoint::find(ranks_, folder, damaged, run_.notices, found->step() - 1);
    if (!found && latest > 1)
      reject(
          "'{}' has no checkpoint from a round that all trainers have one for. Restore their "
          "folders from a copy, or choose another.",
          folder);
  }
  return found;
}

bool CheckpointManager::resume(const std::function<void(const Checkpoint&)>& check_model) {
  std::optional<Checkpoint> found;
  if (!policy_.folder.empty()) found = find_common(policy_.folder, Checkpoint::Damaged::set_aside);
  if (found) saved_step_ = found->step();
  if (!found && !policy_.restart_folder.empty() && policy_.restart_folder != policy_.folder) {
    found = find_common(policy_.restart_folder, Checkpoint::Damaged::leave);
    if (!found)
      reject("there is no checkpoint in '{}' to restart from. Check the path.",
             policy_.restart_folder);
  }
  if (!found) {
    note_fingerprint();
    return false;
  }
  latest_ = found->path();
  in_context(fmt::format("cannot resume from '{}'", latest_), [&] {
    check_model(*found);
    restore(*found, run_.runner, run_.history);
    if (policy_.allows_changed_data || !found->state().contains("fingerprint"))
      return note_fingerprint();
    fingerprint_ = found->state()["fingerprint"];
    ranks_.on_first_rank([&] { require_same_data(fingerprint_, run_.runner.data); });
  });
  const Json states = found->state().value("callbacks", Json::object());
  for (const auto& callback : callbacks_) callback->restore(states);
  run_.console.line(fmt::format("Resuming from '{}', after step {}", latest_, found->step()));
  return true;
}

void CheckpointManager::note_fingerprint() {
  if (policy_.folder.empty()) return;
  ranks_.on_first_rank([&] { fingerprint_ = fingerprint_of(run_.runner.data); });
}

bool CheckpointManager::is_due() const {
  const Index step = run_.runner.state.step;
  const TrainingState& state = run_.runner.state;
  const auto reaches = [](Index count) {
    return [count](Index interval) { return interval > 0 && count > 0 && count % interval == 0; };
  };
  const Seconds waited = Clock::now() - saved_time_;
  return std::ranges::any_of(policy_.steps, reaches(step)) ||
         (!state.is_in_epoch && std::ranges::any_of(policy_.epochs, reaches(state.epochs))) ||
         (policy_.seconds > 0 && waited.count() >= policy_.seconds);
}

bool CheckpointManager::is_interim_due() const {
  return Clock::now() - interim_time_ >=
         (policy_.interval ? Seconds(*policy_.interval)
                           : std::max<Seconds>(least_interval, interval_per_save * last_save_));
}

void CheckpointManager::at_boundary() {
  if (!signals_) return;
  longest_step_ = std::max<Seconds>(longest_step_, Clock::now() - boundary_time_);
  // Clocks differ, and a signal may reach just one rank.
  std::array<double, 3> votes = {is_due() ? 1.0 : 0.0, is_interim_due() ? 1.0 : 0.0,
                                 static_cast<double>(StopSignals::caught())};
  ranks_.combine_all(votes, Reduction::max);
  const auto [is_regular, is_interim, signal] = votes;
  // All ranks are alive, so a save is worth waiting for.
  signals_->allow(1h);
  if (is_regular + is_interim + signal > 0)
    save(is_regular + signal > 0 ? Occasion::regular : Occasion::interim);
  if (signal == 0) {
    signals_->allow(10s + 3 * longest_step_);
    boundary_time_ = Clock::now();
    return;
  }
  const std::string cause =
      fmt::format("stopped by {} after step {}. {}", StopSignals::adopt(static_cast<int>(signal)),
                  run_.runner.state.step, what_is_kept());
  if (signal == SIGINT) throw Interrupted(cause);
  throw Stopped(cause);
}

void CheckpointManager::save(Occasion occasion) {
  if (policy_.folder.empty()) return;
  if (saved_step_ == run_.runner.state.step && occasion != Occasion::changed) {
    interim_time_ = Clock::now();
    return;
  }
  const Clock::time_point start = Clock::now();
  Snapshot snapshot = snapshot_of(run_.runner, run_.history);
  snapshot.state["fingerprint"] = fingerprint_;
  snapshot.state["callbacks"] = Json::object();
  for (const auto& callback : callbacks_) {
    callback->save(snapshot.state["callbacks"]);
    callback->add_arrays(snapshot);
  }
  const bool is_interim = occasion == Occasion::interim;
  try {
    latest_ = save_checkpoint(ranks_, policy_.folder, snapshot,
                              policy_.keep + (is_interim && policy_.keep > 1 ? 1 : 0), interim_);
  } catch (const std::runtime_error& error) {
    throw Stopped(fmt::format("cannot save a checkpoint: {} {}", error.what(), what_is_kept()));
  }
  interim_ = is_interim ? latest_ : "";
  saved_step_ = snapshot.step;
  interim_time_ = Clock::now();
  if (!is_interim) saved_time_ = interim_time_;
  last_save_ = interim_time_ - start;
}

std::string CheckpointManager::what_is_kept() const {
  return latest_.empty() ? "There is no checkpoint yet."
                         : fmt::format("The same command resumes from '{}'.", latest_);
}

}  // namespace tilewise
