#include "backend/cpu/threads.hpp"

#include <omp.h>
#include <sched.h>

#include "backend/cpu/parallel.hpp"

namespace tilewise {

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
  cpu::on_threads(count_of(processors), [&](int thread) {
    cpu_set_t set;
    CPU_ZERO(&set);
    for (const int processor : processors[thread]) CPU_SET(processor, &set);
    sched_setaffinity(0, sizeof set, &set);
  });
}

}  // namespace tilewise
