#pragma once

#include <functional>

#include "comm/communicator.hpp"

namespace tilewise {

/// Runs `body` as each of `ranks` ranks, without MPI. Rank 0 runs on the calling thread. If one
/// rank throws, those that wait for it give up, and the first exception is thrown again.
void run_in_process(int ranks, const std::function<void(Communicator&)>& body);

/// The only rank of a job.
std::unique_ptr<Communicator> make_single_rank();

}  // namespace tilewise
