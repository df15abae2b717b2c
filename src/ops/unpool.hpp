#pragma once

#include "geometry/window.hpp"
#include "ir/graph.hpp"

namespace tilewise {

/// Gives each of `values` to the place where its window of `image` has its first maximum, and 0 to
/// the window's other places. A place takes the greatest of what it is given. `image` gets no
/// gradient.
Value unpool(Value values, Value image, const Windows& windows);

}  // namespace tilewise
