#include "engine/host.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <ranges>

#include "backend/cpu/cpu_backend.hpp"
#include "backend/cpu/threads.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "comm/launcher.hpp"
#include "comm/mpi.hpp"

namespace tilewise {
namespace {

/// Groups processors that are hardware threads of one core.
std::vector<std::vector<int>> cores_of(const std::vector<int>& processors) {
  std::vector<std::string> names;
  std::vector<std::vector<int>> cores;
  for (const int processor : processors) {
    std::string name = std::to_string(processor);
    std::ifstream(
        fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", processor)) >>
        name;
    const auto index = std::ranges::find(names, name) - names.begin();
    if (index == std::ssize(names)) {
      names.push_back(name);
      cores.emplace_back();
    }
    cores[index].push_back(processor);
  }
  return cores;
}

std::optional<int> threads_from_environment() {
  const char* text = std::getenv("OMP_NUM_THREADS");
  if (text == nullptr || *text == '\0') return std::nullopt;
  const std::string_view list = text;
  const Index count = parse_integer(list.substr(0, list.find(','))).value_or(0);
  if (count < 1 || count > max_threads) {
    reject("OMP_NUM_THREADS is '{}'. Set it to a number from 1 to {}, or unset it.", list,
           max_threads);
  }
  return static_cast<int>(count);
}

}  // namespace

std::vector<std::vector<int>> numa_nodes() {
  std::map<std::string, std::vector<int>> by_name;
  for (const int processor : allowed_processors()) {
    std::string node;
    std::error_code unreadable;
    for (const auto& entry : std::filesystem::directory_iterator(
             fmt::format("/sys/devices/system/cpu/cpu{}", processor), unreadable)) {
      if (entry.path().filename().string().starts_with("node")) node = entry.path().filename();
    }
    by_name[node].push_back(processor);
  }
  const auto nodes = std::views::values(by_name);
  return {nodes.begin(), nodes.end()};
}

std::vector<std::vector<int>> processors_of_ranks(const std::vector<std::vector<int>>& nodes,
                                                  int ranks) {
  const int count = count_of(nodes);
  const bool divides = ranks % count == 0 || count % ranks == 0;
  std::vector<std::vector<int>> all(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    const int begin = divides ? rank * count / ranks : 0;
    const int end = divides ? std::max((rank + 1) * count / ranks, begin + 1) : count;
    for (int node = begin; node < end; ++node) all[rank] = joined(all[rank], nodes[node]);
  }
  return all;
}

void bind_to(const std::vector<int>& processors) { pin_cpu_threads({&processors, 1}); }

int share_of_cores(const std::vector<std::vector<int>>& neighbours, int place) {
  const std::vector<int>& own = neighbours[place];
  return static_cast<int>(std::ssize(cores_of(own)) / std::ranges::count(neighbours, own));
}

int set_up_threads(const std::vector<std::vector<int>>& neighbours, int place,
                   std::optional<int> wanted, bool uses_gpu) {
  const std::vector<int>& own = neighbours[place];
  const std::vector<std::vector<int>> cores = cores_of(own);
  const auto earlier = std::count(neighbours.begin(), neighbours.begin() + place, own);
  const int share = share_of_cores(neighbours, place);
  if (!wanted) wanted = threads_from_environment();
  const int threads = wanted.value_or(std::max(share, 1));
  // With cores to spare, other jobs may be using the first ones, so the system places the threads.
  const bool user_binds =
      std::getenv("OMP_PROC_BIND") != nullptr || std::getenv("OMP_PLACES") != nullptr;
  // CUDA's and NCCL's threads would inherit the first one's core, and compete with it.
  if (threads == share && !user_binds && !uses_gpu)
    pin_cpu_threads(std::span(cores).subspan(earlier * share, share));
  return threads;
}

void use_threads(int threads) { use_cpu_threads(threads); }

int threads_if_run_here(const std::vector<int>& processors, int ranks, std::optional<int> wanted) {
  if (!wanted) wanted = threads_from_environment();
  return wanted.value_or(std::max(count_of(cores_of(processors)) / ranks, 1));
}

std::string describe_cpu() {
  return fmt::format("{} kernels, on {} processor(s) in {} NUMA node(s)", cpu_instruction_set(),
                     allowed_processors().size(), numa_nodes().size());
}

std::string describe_mpi() { return mpi_version(); }

bool output_is_terminal() {
  if (const char* kind = std::getenv("TERM"); kind != nullptr && std::string_view(kind) == "dumb")
    return false;
  if (!has_launcher()) return isatty(STDOUT_FILENO) != 0;
  // Open MPI gives ranks a terminal even when its own output goes to a file.
  std::error_code unreadable;
  const std::string target =
      std::filesystem::read_symlink(fmt::format("/proc/{}/fd/1", getppid()), unreadable);
  return target.starts_with("/dev/pts/") || target.starts_with("/dev/tty");
}

}  // namespace tilewise
