#pragma once

#include <functional>
#include <string>

#include "comm/communicator.hpp"

namespace tilewise {

/// True if MPI has been initialized and not yet finalized.
bool mpi_is_running();
[[noreturn]] void abort_mpi_job(int status);

/// The ranks of an MPI job. If MPI is not running, initializes MPI and finalizes it on destruction.
class MpiCommunicator : public Communicator {
 public:
  /// Throws if no MPI is installed that fits the launcher.
  static std::unique_ptr<MpiCommunicator> create();

  /// All-gathers `numbers` over the ranks on this host. Returns the lists in rank order, and this
  /// rank's index among them.
  virtual std::pair<std::vector<std::vector<int>>, int> gather_on_host(
      const std::vector<int>& numbers) = 0;

  /// Called by a rank that has failed. Unless all ranks call this within a short timeout, one of
  /// the callers runs `report`, and the job aborts with `status`. Returns true on the rank that
  /// must still report the error.
  virtual bool fail(int status, const std::function<void()>& report) = 0;
  /// After `fail`, discards unreceived messages. If any are still in flight, all ranks run `report`
  /// and the job aborts.
  virtual void start_afresh(const std::function<void()>& report) = 0;
};

/// The first line of what the library says of itself. MPI need not be running.
std::string mpi_version();

}  // namespace tilewise
