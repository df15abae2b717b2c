#pragma once

#include <optional>
#include <span>

#include "base/shape.hpp"

namespace tilewise {

struct BufferUse {
  /// Negative for memory that is not paged.
  int buffer;
  bool writes;
  Index offset = 0;
};

/// A fixed sequence of steps, and the buffers that each needs in memory. A buffer lives from its
/// first use to its last.
struct PagedSteps {
  std::vector<Index> buffer_bytes;
  std::vector<BufferUse> uses;
  /// Where each step's uses begin, and then their number.
  std::vector<Index> starts = {0};

  Index size() const { return std::ssize(starts) - 1; }
  void end_step() { starts.push_back(std::ssize(uses)); }
  std::span<const BufferUse> uses_of(Index step) const {
    return std::span(uses).subspan(starts[step], starts[step + 1] - starts[step]);
  }
};

/// A copy between memory and the scratch file, which comes before a step.
struct PageTransfer {
  Index step;
  Index in_memory;
  Index in_file;
  Index bytes;
  bool is_store;
};

struct Paging {
  std::vector<PageTransfer> transfers;
  Index memory_bytes = 0;
  Index scratch_bytes = 0;
  Index moved_bytes = 0;
};

/// Places the buffers in at most `room` bytes, and adds each one's place to the offsets of its
/// uses. It evicts those that are needed latest. Nothing stays in memory across the step `pause`.
/// Returns nothing if one step needs more than the room.
std::optional<Paging> plan_paging(PagedSteps& steps, Index room, Index pause = -1);

}  // namespace tilewise
