#pragma once

#include "data/readers/reader.hpp"

namespace tilewise {

/// The axes of a file that are left after squeezing axes of extent 1: leading axes, and spatial
/// axes that an image lacks. Keeps `space + 1` axes if the file has that many.
Axes used_axes(const Shape& shape, int space, bool has_channels_last);

}  // namespace tilewise
