#pragma once

#include <zlib.h>

#include "base/open_file.hpp"
#include "io/formats/encoding.hpp"

namespace tilewise {

/// The bytes of a file, or what they are once gzip is undone.
struct ByteSource {
  /// No more bytes than this can be read.
  Index limit;
  std::function<void(Index offset, std::span<std::byte> target)> read;
  /// Rejects a stream that is cut short or fails its checksum. It takes time once per file.
  std::function<void()> verify = [] {};
};

/// Rejects a stream in which zlib has met a fault.
void require_sound(gzFile stream, const std::string& path);

ByteSource plain_bytes(const std::shared_ptr<const OpenFile>& file);
ByteSource source_of(const Bytes& bytes);
/// A gzip stream is decoded in constant memory, and from its start for each step back.
ByteSource unzipped_bytes(const std::string& path);

/// Row-major entries from `offset` on. A read takes just the pages that its box lies on.
Volume raw_volume(std::string name, Shape shape, Encoding encoding, ByteSource source,
                  Index offset);

}  // namespace tilewise
