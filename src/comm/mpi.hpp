#pragma once

#include <functional>
#include <string>

#include "comm/communicator.hpp"

namespace tilewise {

/// True under mpirun, srun and their kin. A process on its own does without MPI.
bool has_launcher();

/// The ranks of an MPI job. It initializes MPI, and finalizes it when destroyed.
class MpiCommunicator : public Communicator {
 public:
  static std::unique_ptr<MpiCommunicator> create();

  /// Each rank on this host gives some numbers. Returns those of the ranks in order, and this
  /// rank's place among them.
  virtual std::pair<std::vector<std::vector<int>>, int> gather_on_host(
      const std::vector<int>& numbers) = 0;

  /// For a rank that cannot go on. Of the ranks that call this, one runs `report`. It returns if
  /// all ranks call it within a short time, and otherwise aborts the job with `status`.
  virtual void fail(int status, const std::function<void()>& report) = 0;
};

}  // namespace tilewise
