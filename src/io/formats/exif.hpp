#pragma once

#include "io/volume.hpp"

namespace tilewise {

/// Turns planes of rows and columns as the EXIF orientation in a JPEG or PNG `file` says.
Volume upright(Volume planes, std::string_view file);

}  // namespace tilewise
