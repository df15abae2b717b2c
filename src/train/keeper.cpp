#include "train/keeper.hpp"

#include <atomic>
#include <csignal>
#include <filesystem>
#include <thread>
#include "base/file.hpp"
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
  if (policy_.folder.empty()) return;
  ranks_.together([&] {
    if (run.is_writer()) take_folder();
  });
  ranks_.together([&] {
    if (!std::filesystem::exists(policy_.folder + "/.lock"))
      reject("rank {} does not see the folder '{}'. Use a file system that all ranks share.",
             ranks_.rank(), policy_.folder);
  });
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

bool Keeper::resume() {
  std::optional<Checkpoint> found;
  if (!policy_.folder.empty())
    found = Checkpoint::find(ranks_, policy_.folder, Checkpoint::Damaged::set_aside, run_.notices);
  if (found) saved_step_ = found->step();
  if (!found && !policy_.restart_folder.empty() && policy_.restart_folder != policy_.folder) {
    found =
        Checkpoint::find(ranks_, policy_.restart_folder, Checkpoint::Damaged::leave, run_.notices);
    if (!found)
      reject("there is no checkpoint in '{}' to restart from. Check the path.",
             policy_.restart_folder);
  }
  if (!found) return false;
  latest_ = found->path();
  in_context(fmt::format("cannot resume from '{}'", latest_), [&] {
    Experiment stored;
    load_experiment(*found, stored);
    require_same_experiment(stored.root, run_.learner.model.experiment().root);
    restore(*found, run_.learner, run_.history);
  });
  const Json states = found->state().value("callbacks", Json::object());
  for (const auto& callback : callbacks_) callback->restore(states);
  run_.console.line(fmt::format("Resuming from '{}', after step {}", latest_, found->step()));
  return true;
}

bool Keeper::is_due() const {
  const Index step = run_.learner.step;
  const Index batches = std::max<Index>(run_.learner.data.batches(Mode::train), 1);
  const auto reaches = [](Index count) {
    return [count](Index interval) { return interval > 0 && count > 0 && count % interval == 0; };
  };
  const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - saved_time_;
  return std::ranges::any_of(policy_.steps, reaches(step)) ||
         (step % batches == 0 && std::ranges::any_of(policy_.epochs, reaches(step / batches))) ||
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
  throw Stopped(
      fmt::format("stopped by {} after step {}. {}",
                  std::ranges::find(stop_signals, caught_signal.load(), &Signal::first)->second,
                  run_.learner.step, what_is_kept()));
}

void Keeper::save() {
  if (policy_.folder.empty() || saved_step_ == run_.learner.step) return;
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
