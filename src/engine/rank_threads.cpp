#include "engine/rank_threads.hpp"

#include <csignal>

#include "backend/cpu/threads.hpp"
#include "engine/host.hpp"

namespace tilewise {

RankThreads::RankThreads(int ranks, int threads) : threads_(threads), job_(ranks) {
  for (int rank = 0; rank < ranks; ++rank) communicators_.push_back(job_.communicator(rank));
}

RankThreads::~RankThreads() {
  if (!team_ || team_->process != getpid()) {
    std::ignore = team_.release();
    return;
  }
  const std::scoped_lock lock(team_->mutex);
  team_->body = nullptr;
  ++team_->calls;
  team_->begun.notify_all();
}

void RankThreads::start_team() {
  std::ignore = team_.release();
  team_ = std::make_unique<Team>();
  const auto processors = processors_of_ranks(numa_nodes(), count_of(communicators_));
  for (int rank = 0; rank < count_of(communicators_); ++rank) {
    team_->threads.emplace_back([this, &team = *team_, processors, rank] {
      // Signals are for the program's own threads.
      sigset_t signals;
      sigemptyset(&signals);
      for (const int signal : {SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGCHLD, SIGALRM})
        sigaddset(&signals, signal);
      pthread_sigmask(SIG_BLOCK, &signals, nullptr);
      bind_to(processors[rank]);
      use_threads(set_up_threads(processors, rank, threads_, false));
      serve(team, rank);
    });
  }
}

void RankThreads::serve(Team& team, int rank) {
  std::unique_lock lock(team.mutex);
  for (Index served = 0;; ++served) {
    team.begun.wait(lock, [&] { return team.calls > served; });
    if (team.body == nullptr) return;
    lock.unlock();
    try {
      (*team.body)(rank);
    } catch (...) {
      job_.cancel(std::current_exception());
    }
    lock.lock();
    if (--team.running == 0) team.ended.notify_one();
  }
}

void RankThreads::run(const Body& body, const std::function<void()>& poll) {
  if (!team_ || team_->process != getpid() || team_->threads.size() < communicators_.size())
    start_team();
  let_cpu_threads_sleep();
  Team& team = *team_;
  std::unique_lock lock(team.mutex);
  team.body = &body;
  team.running = count_of(communicators_);
  ++team.calls;
  team.begun.notify_all();
  const auto has_ended = [&] { return team.running == 0; };
  while (!team.ended.wait_for(lock, std::chrono::milliseconds(50), has_ended)) {
    lock.unlock();
    try {
      if (poll) poll();
    } catch (...) {
      job_.cancel(std::current_exception());
    }
    lock.lock();
  }
  let_cpu_threads_sleep();
  job_.rethrow_failure();
}

}  // namespace tilewise
