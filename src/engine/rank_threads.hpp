#pragma once

#include <unistd.h>

#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include "comm/in_process.hpp"

namespace tilewise {

/// Ranks as threads of this process, which sleep between calls. Each is bound to its share of the
/// processors, within one NUMA node if the ranks divide evenly, so the memory that it touches first
/// is local to it.
class RankThreads {
 public:
  using Body = std::function<void(int rank)>;

  /// Each rank computes with `threads` threads.
  RankThreads(int ranks, int threads);
  RankThreads(const RankThreads&) = delete;
  RankThreads& operator=(const RankThreads&) = delete;
  ~RankThreads();

  Communicator& communicator(int rank) { return *communicators_[rank]; }

  /// Runs `body` on each rank, and calls `poll` now and then on the calling thread. If either
  /// throws, all ranks stop at their next kernel or message, and the first exception is rethrown.
  void run(const Body& body, const std::function<void()>& poll);

 private:
  /// All that a forked process cannot use, since it lacks the threads.
  struct Team {
    pid_t process = getpid();
    std::mutex mutex;
    std::condition_variable begun;
    std::condition_variable ended;
    /// Null tells the threads to end.
    const Body* body = nullptr;
    Index calls = 0;
    int running = 0;
    std::vector<std::jthread> threads;
  };

  void start_team();
  void serve(Team& team, int rank);

  int threads_;
  InProcessJob job_;
  std::vector<std::unique_ptr<Communicator>> communicators_;
  std::unique_ptr<Team> team_;
};

}  // namespace tilewise
