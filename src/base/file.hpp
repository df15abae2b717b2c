#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace tilewise {

/// Read-only bytes, and whatever keeps them alive.
struct Bytes {
  std::shared_ptr<const void> owner;
  std::span<const std::byte> data;

  std::string_view text() const {
    return {reinterpret_cast<const char*>(data.data()), data.size()};
  }
};

/// Maps a whole file, so that only the parts that are read take memory.
Bytes map_file(const std::string& path);

/// Fails now, and leaves no trace, if `write_file` would fail later.
void require_writable(const std::string& path);
/// A failure leaves what was there before.
void write_file(const std::string& path, std::string_view contents);

}  // namespace tilewise
