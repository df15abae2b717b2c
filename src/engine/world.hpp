#pragma once

#include <unistd.h>

#include <mutex>
#include <optional>

#include "comm/mpi.hpp"

namespace tilewise {

/// The ranks of a program that calls the library, which may go their own ways between its calls.
class World {
 public:
  /// MPI's ranks under a launcher, and else this process.
  static World& get();
  /// This process, whatever the launcher.
  static World& alone();

  /// For a rank whose program has ended. It waits for the others, and refuses their further calls.
  static void leave();
  /// For one whose program has failed. One such rank reports, and unless all fail the job ends.
  static void abandon(const std::function<void()>& report);

  /// For a rank that is a thread. `processors` has those of each rank.
  World(std::unique_ptr<Communicator> rank, std::vector<std::vector<int>> processors);
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World();

  /// Runs `body`, once all ranks have come with the same `title` and `details`.
  void call(const std::string& title, const std::string& details,
            const std::function<void()>& body);

  Communicator& ranks() { return *ranks_; }
  bool is_thread() const { return mpi_ == nullptr && ranks_->size() > 1; }
  /// Rejects a process that a launcher has started beside others, which it cannot reach.
  void require_connected() const;

  /// The processors of each rank on this host, among which this one is at `place`.
  std::vector<std::vector<int>> neighbours;
  int place = 0;

 private:
  World(bool uses_mpi, bool is_the_job);

  /// Says how two ranks differ, if any do.
  std::optional<std::string> compare_calls(const std::string& title, const std::string& details);
  void wait_for_the_end();

  std::unique_ptr<Communicator> ranks_;
  MpiCommunicator* mpi_ = nullptr;
  bool is_the_job_;
  /// The process that made it. A fork has a copy of MPI's state, but is no rank.
  pid_t process_ = getpid();
  bool has_left_ = false;
  std::mutex turn_;
};

}  // namespace tilewise
