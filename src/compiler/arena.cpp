#include "compiler/arena.hpp"

#include <functional>

namespace tilewise {
namespace {

/// A GPU reads whole segments of this size, and its libraries want workspaces to start on one.
constexpr Index gpu_alignment = 256;

/// Gives each buffer the lowest offset that is free for all of its lifetime.
class FirstFit {
 public:
  explicit FirstFit(Device device)
      : alignment_(device == Device::gpu ? gpu_alignment : memory_alignment) {}

  /// Places the largest first, and none across the offset `boundary`.
  void place(std::vector<Buffer*> buffers, Index boundary) {
    std::ranges::stable_sort(buffers, std::greater<>(), &Buffer::bytes);
    for (Buffer* buffer : buffers) {
      Index offset = lowest_free(*buffer, 0);
      if (offset < boundary && boundary < offset + buffer->bytes)
        offset = lowest_free(*buffer, boundary);
      buffer->arena_offset = offset;
      const auto start = [](const Placed& placed) { return placed.addresses.begin; };
      by_address_.insert(std::ranges::upper_bound(by_address_, offset, {}, start),
                         {{offset, aligned(offset + buffer->bytes)}, buffer->lifetime});
      bytes_ = std::max(bytes_, offset + buffer->bytes);
    }
  }

  Index bytes() const { return bytes_; }
  Index aligned(Index offset) const { return round_up(offset, alignment_); }

 private:
  struct Placed {
    Interval addresses;
    Interval lifetime;
  };

  Index lowest_free(const Buffer& buffer, Index offset) const {
    const auto [born, dead] = buffer.lifetime;
    for (const auto& [addresses, lifetime] : by_address_) {
      if (offset + buffer.bytes <= addresses.begin) break;
      if (born < lifetime.end && lifetime.begin < dead) offset = std::max(offset, addresses.end);
    }
    return offset;
  }

  Index alignment_;
  Index bytes_ = 0;
  std::vector<Placed> by_address_;
};

}  // namespace

void plan_arena(Program& program) {
  const Index yield = program.stages()[0].end;
  for (const Device device : all_devices) {
    std::vector<Buffer*> saved;
    std::vector<Buffer*> temporary;
    for (Buffer& buffer : program.buffers) {
      const auto [born, dead] = buffer.lifetime;
      if (buffer.device == device && !buffer.variable && buffer.bytes > 0 && born < dead)
        (born < yield && yield + 1 < dead ? saved : temporary).push_back(&buffer);
    }
    FirstFit memory(device);
    memory.place(saved, 0);
    const Index frame = program.frame[device] = memory.aligned(memory.bytes());
    // Temporaries also use the parts of the frame that are not live yet, or no longer.
    memory.place(temporary, frame);
    program.arenas[device] = std::max<Index>(memory.bytes() - frame, 0);
  }
}

}  // namespace tilewise
