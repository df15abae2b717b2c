#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace tilewise {

/// Read-only bytes, and the owner that keeps them alive.
struct Bytes {
  std::shared_ptr<const void> owner;
  std::span<const std::byte> data;
  /// True for a memory-mapped file, whose pages take memory only once they are read.
  bool is_mapped = false;

  std::string_view text() const {
    return {reinterpret_cast<const char*>(data.data()), data.size()};
  }
};

/// Maps a whole file, so that only the parts that are read take memory.
Bytes map_file(const std::string& path);

/// Releases a mapped file's resident pages. The mapping stays readable.
void release_pages(const Bytes& mapped);

}  // namespace tilewise
