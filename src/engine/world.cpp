#include "engine/world.hpp"

#include <algorithm>
#include <array>
#include <csignal>
#include <iostream>

#include "backend/cpu/threads.hpp"
#include "comm/in_process.hpp"
#include "comm/launcher.hpp"
#include "engine/host.hpp"

namespace tilewise {
namespace {

World* started = nullptr;

/// Gives the program its threads and signal handlers back, which a run changes.
class Borrowing {
 public:
  Borrowing() {
    for (auto& [number, action] : signals_) sigaction(number, nullptr, &action);
  }
  Borrowing(const Borrowing&) = delete;
  Borrowing& operator=(const Borrowing&) = delete;
  ~Borrowing() {
    for (const auto& [number, action] : signals_) sigaction(number, &action, nullptr);
  }

 private:
  ThreadLoan threads_;
  std::array<std::pair<int, struct sigaction>, 3> signals_ = {
      {{SIGINT, {}}, {SIGTERM, {}}, {SIGUSR1, {}}}};
};

}  // namespace

World::World(bool uses_mpi, bool is_the_job)
    : neighbours{allowed_processors()}, is_the_job_(is_the_job) {
  if (!uses_mpi) {
    ranks_ = make_single_rank();
    return;
  }
  std::unique_ptr<MpiCommunicator> job = MpiCommunicator::create();
  mpi_ = job.get();
  ranks_ = std::move(job);
  std::tie(neighbours, place) = mpi_->gather_on_host(neighbours[0]);
  started = this;
}

World::World(std::unique_ptr<Communicator> rank, std::vector<std::vector<int>> processors)
    : neighbours(std::move(processors)),
      place(rank->rank()),
      ranks_(std::move(rank)),
      is_the_job_(false) {}

World::~World() {
  // A fork must not finalize its parent's MPI.
  if (process_ != getpid()) std::ignore = ranks_.release();
  wait_for_the_end();
}

void World::require_connected() const {
  if (is_the_job_) tilewise::require_connected(ranks_->size());
}

World& World::get() {
  static World world(needs_mpi(), true);
  return world;
}

World& World::alone() {
  static World world(false, false);
  return world;
}

void World::leave() {
  if (started != nullptr) started->wait_for_the_end();
}

void World::wait_for_the_end() {
  if (mpi_ == nullptr || process_ != getpid() || std::exchange(has_left_, true) ||
      !mpi_is_running())
    return;
  while (compare_calls("ending its program", "")) continue;
}

void World::abandon(const std::function<void()>& report) {
  if (started != nullptr && mpi_is_running()) {
    if (started->mpi_->fail(1, report)) report();
    return;
  }
  report();
  if (has_launcher() && mpi_is_running()) abort_mpi_job(1);
}

std::optional<std::string> World::compare_calls(const std::string& title,
                                                const std::string& details) {
  // Exact in double.
  const auto own = static_cast<double>(std::hash<std::string>()(title + details) >> 12);
  std::array<double, 3> marks = {own, -own, ranks_->rank() == 0 ? own : 0};
  ranks_->combine_all(marks, Reduction::max);
  if (marks[0] == -marks[1]) return std::nullopt;
  const auto other =
      static_cast<int>(ranks_->combine_all(own == marks[2] ? 0 : ranks_->rank(), Reduction::max));
  const std::string first = ranks_->broadcast(title);
  const std::string second = ranks_->broadcast(title, other);
  if (first == second)
    return fmt::format("ranks 0 and {} are {}, but with different models, settings or data", other,
                       first);
  return fmt::format("rank 0 is {}, but rank {} is {}", first, other, second);
}

void World::call(const std::string& title, const std::string& details,
                 const std::function<void()>& body) {
  const std::unique_lock lock(turn_, std::try_to_lock);
  if (!lock) reject("another call into Tilewise is under way. Make one at a time.");
  require_connected();
  const Borrowing borrowing;
  if (mpi_ == nullptr) {
    neighbours = {allowed_processors()};
    return body();
  }
  if (has_left_ || !mpi_is_running()) reject("MPI has ended. Call Tilewise before that.");
  if (process_ != getpid())
    reject(
        "this process is a fork of a rank, and cannot use MPI. Start it anew, as with "
        "multiprocessing's \"spawn\", and it runs alone.");
  if (const auto difference = compare_calls(title, details))
    reject("{}. All ranks must make the same calls, each with all the data.", *difference);
  try {
    body();
  } catch (const std::exception& error) {
    const auto report = [&] {
      std::cerr << fmt::format("error: rank {}: {}\n", ranks_->rank(), error.what());
    };
    const bool reports = mpi_->fail(1, report);
    mpi_->start_afresh([&] {
      if (reports) report();
    });
    throw;
  }
}

}  // namespace tilewise
