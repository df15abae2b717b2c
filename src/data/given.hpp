#pragma once

#include "data/dataset.hpp"
#include "scalar/philox.hpp"
#include "schema/mode.hpp"

namespace tilewise {

/// Opens an in-memory data set supplied by the calling program.
using GivenData = std::function<Dataset(RandomStream)>;
using GivenByRole = std::map<Mode, GivenData>;

/// Reader settings that come from flags or from a library caller, not from the experiment.
struct DataSettings {
  Index cache_bytes = 0;
  /// The user guarantees that samples from user code match on all ranks, so none is scattered.
  bool loads_on_all_ranks = false;
  bool refuses_ignored_labels = false;
  /// The orientation used in earlier training: the default for volume readers. May be empty.
  std::string orientation;
  GivenByRole given;
};

}  // namespace tilewise
