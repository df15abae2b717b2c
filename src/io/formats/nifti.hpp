#pragma once

#include "io/formats/encoding.hpp"

namespace tilewise {

/// A NIfTI-1 or NIfTI-2 file, gzipped or not, with its scale and intercept applied. The axes are
/// x, y, z as nibabel has them, and then those whose extent is not 1.
Volume open_nifti(const std::string& path);

/// What comes before the entries of a file, in which the first axis varies fastest. With the path
/// of another file in `like`, it has that one's geometry, and `encoding` gets its byte order.
std::string nifti_header(const Shape& shape, Encoding& encoding, const std::string& like);

}  // namespace tilewise
