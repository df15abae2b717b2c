#pragma once

#include <zlib.h>

#include "base/open_file.hpp"
#include "io/formats/encoding.hpp"

namespace tilewise {

/// The bytes of a file, decompressed if it is gzipped.
struct ByteSource {
  /// No more bytes than this can be read.
  Index limit;
  std::function<void(Index offset, std::span<std::byte> target)> read;
  /// Throws if the stream is truncated or fails its checksum. Each file is scanned only once.
  std::function<void()> verify = [] {};
};

/// Throws if zlib has reported an error on the stream.
void require_sound(gzFile stream, const std::string& path);

ByteSource plain_bytes(const std::shared_ptr<const OpenFile>& file);
ByteSource source_of(const Bytes& bytes);
/// A gzip stream is decoded in constant memory. Each backward seek restarts from the beginning.
ByteSource unzipped_bytes(const std::string& path);
/// The same for a gzip or zlib stream that begins at `start`.
ByteSource inflated_bytes(const std::shared_ptr<const OpenFile>& file, Index start);

/// A row-major array starting at `offset`. A read touches only the pages that its box overlaps.
Volume raw_volume(std::string name, Shape shape, Encoding encoding, ByteSource source,
                  Index offset);

}  // namespace tilewise
