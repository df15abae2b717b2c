#pragma once

#include "comm/communicator.hpp"
#include "data/loader.hpp"

namespace tilewise {

/// Loads samples on rank 0 and sends each rank its shards, so ranks agree on every sample even if
/// user code is nondeterministic. Construction and `run` are collective.
class Scatter {
 public:
  /// `own` lists this rank's shards of each mini-batch.
  Scatter(Communicator& ranks, std::vector<Need> own);

  /// The shards that this rank loads: those of all ranks on rank 0, and none elsewhere.
  const std::vector<Need>& needs_to_read() const { return to_read_; }

  /// If loading fails, rank 0 rethrows, and other ranks throw an `InputError` with that message.
  std::shared_ptr<const Delivery> run(Loader& loader, const std::shared_ptr<const Dataset>& dataset,
                                      const std::vector<Draw>& draws) const;

 private:
  Communicator& ranks_;
  std::vector<Need> own_;
  /// On rank 0.
  std::vector<std::vector<Need>> by_rank_;
  std::vector<Need> to_read_;
};

}  // namespace tilewise
