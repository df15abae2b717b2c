#pragma once

#include "io/formats/encoding.hpp"
#include "io/formats/scan.hpp"

namespace tilewise {

// The headers of files whose arrays have the spatial axes of `geometry`, and then maybe one of
// channels. Their lengths are multiples of 8.

/// The data follows as a gzip stream, with the first axis fastest.
std::string nrrd_header(const Shape& shape, Encoding encoding, const Geometry& geometry);
/// The data follows as it is, with the last axis fastest.
std::string metaimage_header(const Shape& shape, Encoding encoding, const Geometry& geometry);

}  // namespace tilewise
