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
  /// Runs `body` as each rank, and rank 0 on the calling thread. If a rank throws, the others throw
  /// when they wait for it. It rethrows the exception of the lowest rank that failed by itself.
  void run(const std::function<void(int rank)>& body);

  // For callers with threads of their own.

  /// From now on, every rank throws when it waits or polls. Only the first cause is kept.
  void cancel(std::exception_ptr cause);
  /// Once no rank is running: if one has failed, drops all messages and throws the cause. The job
  /// can then be used again.
  void rethrow_failure();

 private:
  std::shared_ptr<Switchboard> switchboard_;
};

/// `InProcessJob::run`, for a new job.
void run_in_process(int ranks, const std::function<void(Communicator&)>& body);

/// The communicator of a single-rank job.
std::unique_ptr<Communicator> make_single_rank();

}  // namespace tilewise
