#pragma once

#include <optional>
#include <string>
#include <vector>

/// What the program needs to know about the machine that it runs on.
namespace tilewise {

inline constexpr int max_threads = 4096;

/// The processors that this thread may use, by NUMA node.
std::vector<std::vector<int>> numa_nodes();

/// The processors of each rank of one process. Each gets whole nodes of its own, or shares one with
/// its neighbours. If the numbers do not divide, all share all.
std::vector<std::vector<int>> processors_of_ranks(const std::vector<std::vector<int>>& nodes,
                                                  int ranks);

/// Keeps the calling thread, and the threads that it starts, on these processors.
void bind_to(const std::vector<int>& processors);

/// How many cores the rank at `place` can have to itself, which may be none.
int share_of_cores(const std::vector<std::vector<int>>& neighbours, int place);

/// Chooses this rank's number of threads, and pins them if the ranks that share its processors fill
/// them. `neighbours` has the processors of each rank on the host, and this rank is at `place`.
int set_up_threads(const std::vector<std::vector<int>>& neighbours, int place,
                   std::optional<int> wanted, bool uses_gpu);

/// Sets the number of threads for the libraries that ask OpenMP.
void use_threads(int threads);

/// The threads that each of `ranks` ranks would get here, if they shared all processors.
int threads_if_run_here(const std::vector<int>& processors, int ranks, std::optional<int> wanted);

/// The kernels' instruction set, and the processors that they may use.
std::string describe_cpu();

/// The name and version of the MPI that a job would load. Throws if there is none.
std::string describe_mpi();

/// Whether a person is watching the output, also through a launcher on this host.
bool output_is_terminal();

}  // namespace tilewise
