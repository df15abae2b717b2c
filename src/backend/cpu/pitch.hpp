#pragma once

#include "geometry/box.hpp"

namespace tilewise::cpu {

/// At least this many floats, in an odd number of cache lines, which avoids set conflicts.
constexpr Index odd_pitch(Index floats) { return (ceil_div(floats, 16) | 1) * 16; }

}  // namespace tilewise::cpu
