#include "compiler/arena.hpp"

#include <functional>

namespace tilewise {

namespace {

/// A GPU reads whole segments of this size, and its libraries want workspaces to start on one.
constexpr Index gpu_alignment = 256;

// Largest first, each at the lowest address that is free for all of its lifetime.
Index place_buffers(Program& program, Device device) {
  const Index alignment = device == Device::gpu ? gpu_alignment : memory_alignment;
  Index bytes = 0;
  std::vector<Buffer*> waiting;
  for (Buffer& buffer : program.buffers) {
    if (buffer.device == device && !buffer.variable && buffer.bytes > 0 && !buffer.lifetime.empty())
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
    by_address.insert(std::ranges::upper_bound(by_address, offset, {}, start),
                      {{offset, round_up(offset + buffer->bytes, alignment)}, buffer->lifetime});
    bytes = std::max(bytes, offset + buffer->bytes);
  }
  return bytes;
}

}  // namespace

void plan_arena(Program& program) {
  for (const Device device : all_devices) program.arenas[device] = place_buffers(program, device);
}

}  // namespace tilewise
