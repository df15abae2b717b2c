#pragma once

#include "comm/communicator.hpp"
#include "io/loader.hpp"

namespace tilewise {

/// Gives each rank its boxes of samples that rank 0 alone opens. So ranks agree on every sample,
/// whatever the code that makes it does. All ranks make each call together.
class Scatter {
 public:
  /// `own` has what this rank needs of every mini-batch.
  Scatter(Communicator& ranks, std::vector<Need> own);

  /// What this rank is to read: the boxes of all ranks on rank 0, and nothing elsewhere.
  const std::vector<Need>& needs_to_read() const { return to_read_; }

  /// If reading fails, rank 0 throws that fault, and the others an `InputError` with its message.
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
