#include "engine/thread_worlds.hpp"

#include "backend/cpu/threads.hpp"
#include "engine/host.hpp"

namespace tilewise {

ThreadWorlds::ThreadWorlds(int ranks) : job_(ranks) {
  const auto processors = processors_of_ranks(numa_nodes(), ranks);
  for (int rank = 0; rank < ranks; ++rank)
    worlds_.push_back(std::make_unique<World>(job_.communicator(rank), processors));
}

void ThreadWorlds::run(const std::function<void(World&)>& body) {
  const ThreadLoan loan;
  let_cpu_threads_sleep();
  job_.run([&](int rank) {
    bind_to(worlds_[rank]->neighbours[rank]);
    body(*worlds_[rank]);
  });
}

}  // namespace tilewise
