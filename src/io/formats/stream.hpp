#pragma once

#include <cstdlib>
#include <functional>
#include <new>

#include "base/file.hpp"
#include "base/shape.hpp"

namespace tilewise {

/// Reads a stream until `read` returns 0 or `limit` bytes are read. The buffer grows with the
/// actual data, so a corrupt header cannot force a large allocation.
inline Bytes read_stream(Index limit, const std::function<Index(std::byte*, Index)>& read) {
  constexpr Index chunk = Index{1} << 22;
  // A vector would hold the bytes twice while it grows.
  const std::shared_ptr<void*> block(new void*(), [](void** start) {
    std::free(*start);
    delete start;
  });
  Index size = 0;
  for (Index got = 1, room = 0; got > 0 && size < limit; size += got) {
    if (size == room) {
      room = std::min(size + std::max(chunk, size / 2), limit);
      void* grown = std::realloc(*block, room);
      if (grown == nullptr) throw std::bad_alloc();
      *block = grown;
    }
    got = read(static_cast<std::byte*>(*block) + size, std::min(chunk, room - size));
  }
  return {block, {static_cast<const std::byte*>(*block), static_cast<std::size_t>(size)}};
}

}  // namespace tilewise
