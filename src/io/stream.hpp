#pragma once

#include <functional>
#include <vector>

#include "base/file.hpp"
#include "base/shape.hpp"

namespace tilewise {

/// Reads a stream until `read` gives 0 bytes or there are `limit`. Memory follows what the stream
/// really holds, whatever its header claims.
inline Bytes read_stream(Index limit, const std::function<Index(std::byte*, Index)>& read) {
  constexpr Index chunk = Index{1} << 22;
  auto bytes = std::make_shared<std::vector<std::byte>>();
  for (Index got = 1; got > 0 && std::ssize(*bytes) < limit;) {
    const Index size = std::ssize(*bytes);
    bytes->resize(std::min(size + chunk, limit));
    got = read(bytes->data() + size, std::ssize(*bytes) - size);
    bytes->resize(size + got);
  }
  return {bytes, *bytes};
}

}  // namespace tilewise
