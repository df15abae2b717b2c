#pragma once

#include "io/volume.hpp"

namespace tilewise {

/// Applies the EXIF orientation of a JPEG or PNG `file` to a channels x rows x columns image.
Volume upright(Volume planes, std::string_view file);

}  // namespace tilewise
