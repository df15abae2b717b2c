#include "compiler/arena.hpp"

#include <functional>

namespace tilewise {

// Largest first, each at the lowest address that is free for all of its lifetime.
void plan_arena(Program& program) {
  program.arena_bytes = 0;
  std::vector<Buffer*> waiting;
  for (Buffer& buffer : program.buffers) {
    if (!buffer.variable && buffer.bytes > 0 && !buffer.lifetime.empty())
      waiting.push_back(&buffer);
  }
  std::ranges::stable_sort(waiting, std::greater<>(), &Buffer::bytes);

  struct Placed {
    Interval addresses;
    Interval lifetime;
  };
  std::vector<Placed> by_address;
  for (Buffer* buffer : waiting) {
    const auto [born, dead] = buffer->lifetime;
    Index offset = 0;
    for (const auto& [addresses, lifetime] : by_address) {
      if (offset + buffer->bytes <= addresses.begin) break;
      if (born < lifetime.end && lifetime.begin < dead) offset = std::max(offset, addresses.end);
    }
    buffer->arena_offset = offset;
    const auto start = [](const Placed& placed) { return placed.addresses.begin; };
    by_address.insert(
        std::ranges::upper_bound(by_address, offset, {}, start),
        {{offset, round_up(offset + buffer->bytes, memory_alignment)}, buffer->lifetime});
    program.arena_bytes = std::max(program.arena_bytes, offset + buffer->bytes);
  }
}

}  // namespace tilewise
