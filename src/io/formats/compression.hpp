#pragma once

#include <string>
#include "base/shape.hpp"

namespace tilewise {

/// Decompresses "blosc", "bz2", "gzip", "lz4", "lzf", "zlib" or "zstd", framed as in numcodecs and
/// h5py. The result has at most `limit` bytes.
std::string unpack_bytes(const std::string& codec, std::string_view bytes, Index limit,
                         const std::string& path);
/// Verifies and strips a 4-byte checksum: "adler32", "crc32" or "crc32c".
std::string verified_bytes(const std::string& codec, std::string bytes, bool has_sum_first,
                           const std::string& path);
bool is_checksum(const std::string& codec);
/// True for a codec that `unpack_bytes` or `verified_bytes` handles.
bool is_byte_codec(const std::string& codec);

std::string zstd_compressed(std::string_view bytes);

/// Writes a gzipped copy of a file, of which the first `plain_bytes` stay as they are.
void gzip_file(const std::string& source, const std::string& target, Index plain_bytes = 0);

}  // namespace tilewise
