#pragma once

#include "io/dataset.hpp"
#include "scalar/philox.hpp"
#include "schema/mode.hpp"

namespace tilewise {

/// Opens samples that a program has in memory.
using GivenData = std::function<Dataset(RandomStream)>;
using GivenByRole = std::map<Mode, GivenData>;

/// What flags, or a program that calls the library, add to an experiment's readers.
struct DataSettings {
  Index cache_bytes = 0;
  /// The user vouches that a sample from code is the same on every rank, so none is scattered.
  bool loads_on_all_ranks = false;
  bool refuses_ignored_labels = false;
  /// That of earlier training, for readers of volumes that set none. It may be empty.
  std::string orientation;
  GivenByRole given;
};

}  // namespace tilewise
