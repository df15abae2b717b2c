#pragma once

#include "base/shape.hpp"

namespace tilewise {

#include "scalar/integers.inc"

}  // namespace tilewise
