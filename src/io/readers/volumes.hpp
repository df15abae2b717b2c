#pragma once

#include "io/readers/reader.hpp"

namespace tilewise {

/// The axes of a file that are left without the spare ones of extent 1: those in front, and those
/// of space that an image lacks. It leaves `space + 1` axes if there are as many.
Axes used_axes(const Shape& shape, int space, bool has_channels_last);

}  // namespace tilewise
