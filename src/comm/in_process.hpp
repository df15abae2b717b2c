#pragma once

#include <exception>
#include <functional>

#include "comm/communicator.hpp"

namespace tilewise {

class Switchboard;

/// Ranks that are threads of one process. A message is one copy, from the sender's buffer to the
/// receiver's, by whichever of the two waits first.
class InProcessJob {
 public:
  explicit InProcessJob(int ranks);

  std::unique_ptr<Communicator> communicator(int rank);
  /// From now on, every rank throws when it waits or polls. Only the first cause is kept.
  void fail(std::exception_ptr cause);
  /// Once no rank is running: if one has failed, drops all messages and throws the cause. The job
  /// can then be used again.
  void rethrow_failure();

 private:
  std::shared_ptr<Switchboard> switchboard_;
};

/// Runs `body` as each of `ranks` ranks, without MPI. Rank 0 runs on the calling thread. If one
/// rank throws, the ranks that wait for it throw too, and the first exception is rethrown.
void run_in_process(int ranks, const std::function<void(Communicator&)>& body);

/// The communicator of a single-rank job.
std::unique_ptr<Communicator> make_single_rank();

}  // namespace tilewise
