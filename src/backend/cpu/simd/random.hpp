#pragma once

#include "geometry/box.hpp"
#include "scalar/philox.hpp"

namespace tilewise::cpu {

/// The same numbers as `stream.fill` gives for `Variate::uniform`.
void fill_uniform(RandomStream stream, Index step, Interval indices, float* out);

}  // namespace tilewise::cpu
