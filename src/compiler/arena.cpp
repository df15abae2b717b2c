#include "compiler/arena.hpp"

#include <functional>

namespace tilewise {

// Largest first, each at the lowest address that is free for all of its lifetime.
void plan_arena(Program& program) {
  std::vector<Buffer*> waiting;
  for (Buffer& buffer : program.buffers) {
    if (!buffer.variable && buffer.bytes > 0 && !buffer.lifetime.empty())
      waiting.push_back(&buffer);
  }
  std::ranges::stable_sort(waiting, std::greater<>(), &Buffer::bytes);

  std::vector<const Buffer*> by_address;
  for (Buffer* buffer : waiting) {
    Index offset = 0;
    for (const Buffer* other : by_address) {
      if (offset + buffer->bytes <= other->arena_offset) break;
      if (intersect(buffer->lifetime, other->lifetime).empty()) continue;
      offset = std::max(offset, round_up(other->arena_offset + other->bytes, memory_alignment));
    }
    buffer->arena_offset = offset;
    by_address.insert(std::ranges::upper_bound(by_address, offset, {}, &Buffer::arena_offset),
                      buffer);
    program.arena_bytes = std::max(program.arena_bytes, offset + buffer->bytes);
  }
}

}  // namespace tilewise
