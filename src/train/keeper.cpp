#include "train/keeper.hpp"

#include <atomic>
#include <csignal>
#include <filesystem>
#include <thread>
#include "base/file.hpp"
#include "train/genome.hpp"
#include "train/snapshot.hpp"

namespace tilewise {

namespace {

using namespace std::chrono_literals;
using Signal = std::pair<int, std::string_view>;

constexpr std::array<Signal, 3> stop_signals = {
    {{SIGINT, "SIGINT"}, {SIGTERM, "SIGTERM"}, {SIGUSR1, "SIGUSR1"}}};

std::atomic<int> caught_signal = 0;

void handle_signals_with(void (*handler)(int)) {
  for (const auto& [number, name] : stop_signals) {
    struct sigaction action = {};
    action.sa_handler = handler;
    // A second Ctrl-C ends the program at once.
    action.sa_flags = static_cast<int>(SA_RESTART | (number == SIGINT ? SA_RESETHAND : 0));
    sigaction(number, &action, nullptr);
  }
}

}  // namespace

Keeper::Keeper(CheckpointPolicy policy, Run& run, const Callbacks& callbacks)
    : policy_(std::move(policy)),
      run_(run),
      callbacks_(callbacks),
      ranks_(run.learner.runtime.communicator) {
  for (std::string* folder : {&policy_.folder, &policy_.restart_folder}) {
    if (folder->empty()) continue;
    const bool is_for_several = run.population.size() > 1;
    if (std::filesystem::exists(*folder + (is_for_several ? "/.lock" : "/trainer0/.lock")))
      reject("'{}' has the checkpoints of {}. Run as many, or choose another folder.", *folder,
             is_for_several ? "one trainer" : "several trainers");
    if (is_for_several) *folder += fmt::format("/trainer{}", run.population.index());
  }
  if (policy_.folder.empty()) return;
  ranks_.together([&] {
    if (run.is_writer()) take_folder();
  });
  ranks_.together([&] {
    if (!std::filesystem::exists(policy_.folder + "/.lock"))
      reject("rank {} does not see the folder '{}'. Use a file system that all ranks share.",
             ranks_.rank(), policy_.folder);
  });
  caught_signal = 0;
  handle_signals_with([](int number) { caught_signal = number; });
}

Keeper::~Keeper() {
  // Ranks that are stopping must not be killed by the same signal from another sender.
  if (!policy_.folder.empty() && caught_signal == 0) handle_signals_with(SIG_DFL);
}

void Keeper::take_folder() {
  if (std::filesystem::exists(policy_.folder + "/manifest.json"))
    reject("'{}' is one checkpoint. Name the folder above it, or pass it as --restart_dir.",
           policy_.folder);
  make_folder(policy_.folder);
  require_writable(policy_.folder + "/.lock");
  const OpenFile& lock = lock_.emplace(policy_.folder + "/.lock", OpenFile::Access::write);
  // The ranks of a job that was killed take a moment to go.
  for (const auto limit = std::chrono::steady_clock::now() + 10s; !lock.try_lock();
       std::this_thread::sleep_for(50ms)) {
    if (std::chrono::steady_clock::now() > limit)
      reject("another job is saving into '{}'. Wait for it, or choose another folder.",
             policy_.folder);
  }
}

std::optional<Checkpoint> Keeper::find_common(const std::string& folder,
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
  // Trainers meet only at tournaments, so checkpoints of one round go together.
  const double latest = round_of(found);
  while (run_.population.meet(Population::Reason::figures)) {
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

bool Keeper::resume() {
  std::optional<Checkpoint> found;
  if (!policy_.folder.empty()) found = find_common(policy_.folder, Checkpoint::Damaged::set_aside);
  if (found) saved_step_ = found->step();
  if (!found && !policy_.restart_folder.empty() && policy_.restart_folder != policy_.folder) {
    found = find_common(policy_.restart_folder, Checkpoint::Damaged::leave);
    if (!found)
      reject("there is no checkpoint in '{}' to restart from. Check the path.",
             policy_.restart_folder);
  }
  if (!found) return false;
  latest_ = found->path();
  in_context(fmt::format("cannot resume from '{}'", latest_), [&] {
    Experiment stored;
    load_experiment(*found, stored);
    // Its model may have changed in training.
    Experiment original;
    original.merge_text(found->state().value("original", ""), latest_);
    const bool is_revised = found->state().contains("original");
    require_same_experiment(is_revised ? original.root : stored.root,
                            run_.learner.model.experiment().root);
    if (is_revised) adopt_form(run_.learner, stored.root);
    restore(*found, run_.learner, run_.history);
  });
  const Json states = found->state().value("callbacks", Json::object());
  for (const auto& callback : callbacks_) callback->restore(states);
  run_.console.line(fmt::format("Resuming from '{}', after step {}", latest_, found->step()));
  return true;
}

bool Keeper::is_due() const {
  const Index step = run_.learner.step;
  const Standing& standing = run_.learner.standing;
  const auto reaches = [](Index count) {
    return [count](Index interval) { return interval > 0 && count > 0 && count % interval == 0; };
  };
  const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - saved_time_;
  return std::ranges::any_of(policy_.steps, reaches(step)) ||
         (!standing.is_in_epoch && std::ranges::any_of(policy_.epochs, reaches(standing.epochs))) ||
         (policy_.seconds > 0 && waited.count() >= policy_.seconds);
}

void Keeper::at_boundary() {
  if (policy_.folder.empty()) return;
  // Clocks differ, and a signal may reach just one rank.
  std::array<double, 2> votes = {is_due() ? 1.0 : 0.0, static_cast<double>(caught_signal)};
  ranks_.combine_all(votes, Reduction::max);
  if (votes[0] + votes[1] > 0) save();
  if (votes[1] == 0) return;
  caught_signal = static_cast<int>(votes[1]);
  const std::string cause =
      fmt::format("stopped by {} after step {}. {}",
                  std::ranges::find(stop_signals, caught_signal.load(), &Signal::first)->second,
                  run_.learner.step, what_is_kept());
  if (caught_signal == SIGINT) throw Interrupted(cause);
  throw Stopped(cause);
}

void Keeper::save(bool has_changed) {
  if (policy_.folder.empty() || (saved_step_ == run_.learner.step && !has_changed)) return;
  Snapshot snapshot = snapshot_of(run_.learner, run_.history);
  snapshot.state["callbacks"] = Json::object();
  for (const auto& callback : callbacks_) callback->save(snapshot.state["callbacks"]);
  try {
    latest_ = save_checkpoint(ranks_, policy_.folder, snapshot, policy_.keep);
  } catch (const std::runtime_error& error) {
    throw Stopped(fmt::format("cannot save a checkpoint: {} {}", error.what(), what_is_kept()));
  }
  saved_step_ = snapshot.step;
  saved_time_ = std::chrono::steady_clock::now();
}

std::string Keeper::what_is_kept() const {
  return latest_.empty() ? "There is no checkpoint yet."
                         : fmt::format("The same command resumes from '{}'.", latest_);
}

}  // namespace tilewise
