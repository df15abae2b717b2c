#pragma once

#include <functional>
#include <string>

#include "comm/communicator.hpp"

namespace tilewise {

/// Somebody has initialized MPI, and nobody has finalized it.
bool mpi_is_running();
[[noreturn]] void abort_mpi_job(int status);

/// The ranks of an MPI job. Unless MPI is running, it initializes that, and finalizes it when
/// destroyed.
class MpiCommunicator : public Communicator {
 public:
  static std::unique_ptr<MpiCommunicator> create();

  /// Each rank on this host gives some numbers. Returns those of the ranks in order, and this
  /// rank's place among them.
  virtual std::pair<std::vector<std::vector<int>>, int> gather_on_host(
      const std::vector<int>& numbers) = 0;

  /// For a rank that cannot go on. Unless all ranks call this within a short time, one of them runs
  /// `report`, and the job aborts with `status`. It returns true on the rank that is still to
  /// report.
  virtual bool fail(int status, const std::function<void()>& report) = 0;
  /// After that, it drops the messages that nobody has taken. If some are still under way, all
  /// ranks run `report` and the job aborts.
  virtual void start_afresh(const std::function<void()>& report) = 0;
};

}  // namespace tilewise
