#include "train/checkpointing/stop_signals.hpp"

#include <semaphore.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <mutex>

#include "base/process.hpp"
#include "comm/launcher.hpp"

namespace tilewise {
namespace {

using namespace std::chrono_literals;
using Signal = std::pair<int, std::string_view>;

constexpr std::array<Signal, 3> stop_signals = {
    {{SIGINT, "SIGINT"}, {SIGTERM, "SIGTERM"}, {SIGUSR1, "SIGUSR1"}}};
constexpr std::array<std::string_view, 6> open_mpi_launchers = {"prterun", "prted",   "prte",
                                                                "mpirun",  "orterun", "orted"};

std::atomic<int> caught_signal = 0;
std::atomic<pid_t> terminator = 0;
sem_t wake_up;
/// Ranks that are threads share the handlers.
std::mutex handlers_guard;
int handler_users = 0;

void note_signal(int number, siginfo_t* facts, void* /*context*/) {
  caught_signal = number;
  if (number != SIGTERM) return;
  terminator = facts->si_pid;
  sem_post(&wake_up);
}

}  // namespace

StopSignals::StopSignals() {
  const std::scoped_lock lock(handlers_guard);
  if (handler_users++ > 0) return;
  // The ranks on this host whose end the launcher would see, those of other trainers included.
  const std::vector<pid_t> processes =
      has_launcher() ? children_of(getppid()) : std::vector<pid_t>();
  caught_signal = 0;
  sem_init(&wake_up, 0, 0);
  watcher_ = std::thread(&StopSignals::watch, this, processes);
  for (const auto& [number, name] : stop_signals) {
    struct sigaction action = {};
    action.sa_sigaction = note_signal;
    // A second Ctrl-C ends the program at once.
    action.sa_flags =
        static_cast<int>(SA_SIGINFO | SA_RESTART | (number == SIGINT ? SA_RESETHAND : 0));
    sigaction(number, &action, nullptr);
  }
}

StopSignals::~StopSignals() {
  const std::scoped_lock lock(handlers_guard);
  if (watcher_.joinable()) {
    has_ended_ = true;
    sem_post(&wake_up);
    watcher_.join();
  }
  // Ranks that are stopping must not be killed by the same signal from another sender.
  if (--handler_users > 0 || caught_signal != 0) return;
  for (const auto& [number, name] : stop_signals) std::signal(number, SIG_DFL);
}

int StopSignals::caught() { return caught_signal; }

std::string_view StopSignals::adopt(int number) {
  caught_signal = number;
  return std::ranges::find(stop_signals, number, &Signal::first)->second;
}

void StopSignals::watch(const std::vector<pid_t>& processes) const {
  const auto is_alive = [](pid_t process) {
    const std::optional<ProcessFacts> facts = facts_of_process(process);
    return facts && !facts->has_exited;
  };
  while (!has_ended_) {
    if (sem_wait(&wake_up) != 0 || has_ended_) continue;
    const pid_t sender = terminator;
    const std::optional<ProcessFacts> facts = facts_of_process(sender);
    if (!facts || std::ranges::count(open_mpi_launchers, facts->name) == 0) continue;
    const Suspension suspension(sender);
    // The launcher also sends SIGTERM when a rank has died, and then no save can succeed.
    for (const auto start = std::chrono::steady_clock::now();
         !has_ended_ && std::ranges::all_of(processes, is_alive) &&
         std::chrono::steady_clock::now() - start <
             std::chrono::duration<double>(allowed_seconds_);)
      std::this_thread::sleep_for(20ms);
    return;
  }
}

}  // namespace tilewise
