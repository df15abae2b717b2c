#pragma once

#include "io/formats/orientation.hpp"
#include "io/formats/packing.hpp"

namespace tilewise {

/// A NIfTI-1 or NIfTI-2 file, or either file of a .hdr and .img pair, gzipped or not, with its
/// scale and intercept applied. The axes are x, y, z as nibabel has them, then those whose extent
/// is not 1, and then the colours of RGB or RGBA.
Volume open_nifti(const std::string& path, Content content = Content::values);

/// The sform if its code is set, else the qform if that one's is.
std::optional<VoxelAffine> nifti_affine(const std::string& path);

/// The header that goes with a name that ends with .hdr or .img, and perhaps .gz. Else empty.
std::string header_of_pair(const std::string& path);

/// What comes before the entries of a file, in which the first axis varies fastest. With the path
/// of another file in `like`, it has that one's geometry, and `encoding` gets its byte order.
std::string nifti_header(const Shape& shape, Encoding& encoding, const std::string& like);

}  // namespace tilewise
