#include "backend/cpu/threads.hpp"

#include <omp.h>
#include <pthread.h>
#include <sched.h>

#include "backend/cpu/parallel.hpp"

namespace tilewise {
namespace {

/// How many of this thread's OpenMP threads were last bound.
thread_local int bound_threads = 0;

/// Under GNU's OpenMP, a fork would wait for ever on threads that only its parent has.
[[gnu::constructor]] void prepare_for_forks() {
  const auto before = [] {
    if (bound_threads == 0) let_cpu_threads_sleep();
  };
  pthread_atfork(before, nullptr, nullptr);
}

}  // namespace

std::vector<int> allowed_processors() {
  cpu_set_t set;
  CPU_ZERO(&set);
  sched_getaffinity(0, sizeof set, &set);
  // Under OMP_PROC_BIND this thread is bound already, and only OpenMP knows the other places.
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> members(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, members.data());
    for (const int processor : members) CPU_SET(processor, &set);
  }
  std::vector<int> processors = axis_range(0, CPU_SETSIZE);
  std::erase_if(processors, [&](int processor) { return !CPU_ISSET(processor, &set); });
  return processors;
}

void pin_cpu_threads(std::span<const std::vector<int>> processors) {
  bound_threads = count_of(processors);
  cpu::on_threads(bound_threads, [&](int thread) {
    cpu_set_t set;
    CPU_ZERO(&set);
    for (const std::vector<int>& own : thread == 0 ? processors : processors.subspan(thread, 1)) {
      for (const int processor : own) CPU_SET(processor, &set);
    }
    sched_setaffinity(0, sizeof set, &set);
  });
}

void use_cpu_threads(int threads) { omp_set_num_threads(threads); }

void let_cpu_threads_sleep() { omp_pause_resource_all(omp_pause_soft); }

ThreadLoan::ThreadLoan() : threads_(omp_get_max_threads()), processors_(allowed_processors()) {}

ThreadLoan::~ThreadLoan() {
  if (bound_threads > 0) pin_cpu_threads(std::vector(bound_threads, processors_));
  bound_threads = 0;
  use_cpu_threads(threads_);
}

}  // namespace tilewise
