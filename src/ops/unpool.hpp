#pragma once

#include "geometry/window.hpp"
#include "ir/graph.hpp"

namespace tilewise {

/// Max unpooling. Each window writes its entry of `values` at the first maximum of `image`, and 0
/// at its other positions. Overlapping windows combine by maximum. `image` gets no gradient.
Value unpool(Value values, Value image, const Windows& windows);

}  // namespace tilewise
