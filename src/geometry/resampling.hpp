#pragma once

#include "geometry/box.hpp"

namespace tilewise {

#include "geometry/resampling.inc"

/// The smallest interval that contains all inputs that `outputs` read.
Interval inputs_read(const Resampling& resampling, Interval outputs);

}  // namespace tilewise
