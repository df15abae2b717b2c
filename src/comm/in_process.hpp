#pragma once

#include <functional>

#include "comm/communicator.hpp"

namespace tilewise {

/// Runs `body` as each of `ranks` ranks, without MPI. Rank 0 runs on the calling thread. If one
/// rank throws, the ranks that wait for it throw too, and the first exception is rethrown.
void run_in_process(int ranks, const std::function<void(Communicator&)>& body);

/// The communicator of a single-rank job.
std::unique_ptr<Communicator> make_single_rank();

}  // namespace tilewise
