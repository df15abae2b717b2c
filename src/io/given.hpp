#pragma once

#include "io/dataset.hpp"
#include "scalar/philox.hpp"
#include "schema/mode.hpp"

namespace tilewise {

/// Opens samples that a program has in memory.
using GivenData = std::function<Dataset(RandomStream)>;
using GivenByRole = std::map<Mode, GivenData>;

}  // namespace tilewise
