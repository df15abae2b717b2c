#include "compiler/paging.hpp"

#include <limits>
#include <map>
#include <set>

#include "backend/backend.hpp"

namespace tilewise {
namespace {

constexpr Index nowhere = -1;
/// A transfer takes as long as if it had this many more bytes.
constexpr Index transfer_overhead = 32 << 10;

/// A best-fit allocator of a range of offsets.
class FreeRanges {
 public:
  explicit FreeRanges(Index size) { give(0, size); }

  Index take(Index size) {
    const auto found = by_size_.lower_bound({size, 0});
    if (found == by_size_.end()) return nowhere;
    const auto [length, offset] = *found;
    remove(offset);
    give(offset + size, length - size);
    peak = std::max(peak, offset + size);
    return offset;
  }

  void give(Index offset, Index size) {
    if (size == 0) return;
    if (by_offset_.contains(offset + size)) size += remove(offset + size);
    if (auto before = by_offset_.lower_bound(offset); before != by_offset_.begin()) {
      if (const auto [start, length] = *--before; start + length == offset) {
        size += remove(start);
        offset = start;
      }
    }
    by_offset_[offset] = size;
    by_size_.emplace(size, offset);
  }

  Index peak = 0;

 private:
  Index remove(Index offset) {
    const Index size = by_offset_.extract(offset).mapped();
    by_size_.erase({size, offset});
    return size;
  }

  std::map<Index, Index> by_offset_;
  std::set<std::pair<Index, Index>> by_size_;
};

class PagingPlanner {
 public:
  PagingPlanner(PagedSteps& steps, Index room)
      : steps_(steps),
        room_(room),
        memory_(room),
        pages_(steps.buffer_bytes.size()),
        next_steps_(steps.uses.size()) {
    for (Index step = steps.size() - 1; step >= 0; --step) {
      for (Index use = steps.starts[step]; use < steps.starts[step + 1]; ++use) {
        if (steps.uses[use].buffer >= 0) next_steps_[use] = pages_[steps.uses[use].buffer].next;
      }
      for (const int buffer : buffers_of(step)) pages_[buffer].next = step;
    }
  }

  std::optional<Paging> run(Index pause) && {
    for (now_ = 0; now_ < steps_.size(); ++now_) {
      if (now_ == pause) evict_all();
      const std::vector<int> buffers = buffers_of(now_);
      const auto load_all = [&] {
        return std::ranges::all_of(buffers, [&](int buffer) { return load(buffer); });
      };
      if (!load_all()) {
        // The step's own buffers may have left only small gaps between them.
        evict_all();
        if (!load_all()) return std::nullopt;
      }
      finish_step(buffers);
    }
    plan_.memory_bytes = memory_.peak;
    plan_.scratch_bytes = file_.peak;
    return std::move(plan_);
  }

 private:
  /// A buffer's state. It has a place in the file only while that copy is up to date.
  struct Page {
    Index in_memory = nowhere;
    Index in_file = nowhere;
    Index next = nowhere;
    bool has_contents = false;
  };

  Index bytes_of(int buffer) const {
    return round_up(std::max<Index>(steps_.buffer_bytes[buffer], 1), memory_alignment);
  }

  /// The largest first.
  std::vector<int> buffers_of(Index step) const {
    std::vector<int> buffers;
    for (const BufferUse& use : steps_.uses_of(step)) {
      if (use.buffer >= 0) buffers.push_back(use.buffer);
    }
    std::ranges::sort(buffers, {},
                      [&](int buffer) { return std::pair(-bytes_of(buffer), buffer); });
    buffers.erase(std::ranges::unique(buffers).begin(), buffers.end());
    return buffers;
  }

  void finish_step(const std::vector<int>& buffers) {
    for (Index i = steps_.starts[now_]; i < steps_.starts[now_ + 1]; ++i) {
      BufferUse& use = steps_.uses[i];
      if (use.buffer < 0) continue;
      Page& page = pages_[use.buffer];
      use.offset += page.in_memory;
      page.next = next_steps_[i];
      page.has_contents = true;
      if ((use.writes || page.next == nowhere) && page.in_file != nowhere)
        file_.give(std::exchange(page.in_file, nowhere), bytes_of(use.buffer));
    }
    for (const int buffer : buffers) {
      if (pages_[buffer].next == nowhere) drop(buffer);
    }
  }

  void transfer(int buffer, bool is_store) {
    const Page& page = pages_[buffer];
    plan_.transfers.push_back({now_, page.in_memory, page.in_file, bytes_of(buffer), is_store});
    plan_.moved_bytes += bytes_of(buffer);
  }

  void drop(int buffer) {
    resident_.erase(pages_[buffer].in_memory);
    memory_.give(std::exchange(pages_[buffer].in_memory, nowhere), bytes_of(buffer));
  }

  void evict(int buffer) {
    if (Page& page = pages_[buffer]; page.has_contents && page.in_file == nowhere) {
      page.in_file = file_.take(bytes_of(buffer));
      transfer(buffer, true);
    }
    drop(buffer);
  }

  void evict_all() {
    while (!resident_.empty()) evict(resident_.begin()->second);
  }

  bool load(int buffer) {
    Page& page = pages_[buffer];
    if (page.in_memory != nowhere) return true;
    page.in_memory = memory_.take(bytes_of(buffer));
    if (page.in_memory == nowhere) {
      for (const int victim : cheapest_neighbours(bytes_of(buffer))) evict(victim);
      page.in_memory = memory_.take(bytes_of(buffer));
      if (page.in_memory == nowhere) return false;
    }
    resident_[page.in_memory] = buffer;
    if (page.has_contents) transfer(buffer, false);
    return true;
  }

  /// Neighbouring buffers whose eviction frees a range of so many bytes. Each costs its traffic,
  /// over the steps until its next use.
  std::vector<int> cheapest_neighbours(Index bytes) const {
    const auto cost_of = [&](int buffer) {
      const Page& page = pages_[buffer];
      const Index traffic = (page.in_file == nowhere ? 2 : 1) * bytes_of(buffer);
      return static_cast<double>(traffic + transfer_overhead) /
             static_cast<double>(page.next - now_);
    };
    auto best = std::pair(resident_.end(), resident_.end());
    double least = std::numeric_limits<double>::infinity();
    auto first = resident_.begin();
    Index begin = 0;
    double cost = 0;
    for (auto last = first; last != resident_.end();) {
      const auto [offset, buffer] = *last++;
      if (pages_[buffer].next == now_) {
        std::tie(first, begin, cost) = std::tuple(last, offset + bytes_of(buffer), 0.0);
        continue;
      }
      cost += cost_of(buffer);
      const Index end = last == resident_.end() ? room_ : last->first;
      for (; first != last && end - begin >= bytes; ++first) {
        if (cost < least) std::tie(least, best) = std::pair(cost, std::pair(first, last));
        cost -= cost_of(first->second);
        begin = first->first + bytes_of(first->second);
      }
    }
    std::vector<int> victims;
    for (auto [one, end] = best; one != end; ++one) victims.push_back(one->second);
    return victims;
  }

  PagedSteps& steps_;
  Index room_;
  FreeRanges memory_;
  FreeRanges file_{std::numeric_limits<Index>::max()};
  std::vector<Page> pages_;
  /// For each use, the next step that uses its buffer.
  std::vector<Index> next_steps_;
  /// The buffers in memory, by offset.
  std::map<Index, int> resident_;
  Index now_ = 0;
  Paging plan_;
};

}  // namespace

std::optional<Paging> plan_paging(PagedSteps& steps, Index room, Index pause) {
  return PagingPlanner(steps, room).run(pause);
}

}  // namespace tilewise
