#pragma once

#include "geometry/box.hpp"

namespace tilewise {

#include "geometry/resampling.inc"

/// The least range around the inputs that some outputs read.
Interval inputs_read(const Resampling& resampling, Interval outputs);

}  // namespace tilewise
