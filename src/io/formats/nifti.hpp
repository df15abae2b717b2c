#pragma once

#include "io/formats/packing.hpp"
#include "io/formats/scan.hpp"

namespace tilewise {

/// A NIfTI-1 or NIfTI-2 file, or either file of a .hdr and .img pair, gzipped or not, with its
/// scale and intercept applied. The axes are x, y, z as nibabel has them, then those whose extent
/// is not 1, and then the colours of RGB or RGBA.
Volume open_nifti(const std::string& path, Content content = Content::values);

/// Its affine is the sform if that code is set, else the qform if that is, and else not oriented.
Geometry nifti_geometry(const std::string& path);

/// The header's path for a name ending in .hdr or .img, optionally with .gz. Otherwise empty.
std::string header_of_pair(const std::string& path);

/// The header of a file whose first axis varies fastest. If `like` is the path of another file, the
/// header copies that file's geometry, and `encoding` is set to its byte order. Otherwise it has
/// `geometry`, if there is one.
std::string nifti_header(const Shape& shape, Encoding& encoding, const std::string& like,
                         const std::optional<Geometry>& geometry = {});

}  // namespace tilewise
