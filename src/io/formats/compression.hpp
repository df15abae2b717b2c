#pragma once

#include <string>
#include "base/shape.hpp"

namespace tilewise {

/// Undoes one of Zarr's codecs of bytes: "blosc", "gzip", "zlib", "zstd" or "crc32c". The result
/// may have `limit` bytes.
std::string unpack_bytes(const std::string& codec, std::string bytes, Index limit,
                         const std::string& path);
bool is_byte_codec(const std::string& codec);

std::string zstd_compressed(std::string_view bytes);

/// Writes a gzipped copy of a file.
void gzip_file(const std::string& source, const std::string& target);

}  // namespace tilewise
