#include "compiler/prefetch.hpp"

#include "compiler/reuse.hpp"
#include "ops/attention.hpp"
#include "ops/contract.hpp"
#include "ops/conv.hpp"
#include "ops/convert.hpp"

namespace tilewise {
namespace {

template <class... Kinds> bool runs_one_of(const Step& step) {
  const auto* compute = std::get_if<steps::Compute>(&step.action);
  return compute != nullptr &&
         (... || (dynamic_cast<const Kinds*>(compute->call.op.get()) != nullptr));
}

/// Where the tensor's first entry would be.
Index origin_of(const Tile& tile) {
  const Layout& layout = tile.layout;
  return tile.offset - dot(corner_of(layout.box), layout.strides) * size_of(layout.dtype);
}

/// A tile and its halo share a buffer, but no entries.
bool share_entries(const Tile& a, const Tile& b) {
  if (a.buffer != b.buffer) return false;
  const bool are_of_one_tensor = a.layout.strides == b.layout.strides &&
                                 a.layout.dtype == b.layout.dtype && origin_of(a) == origin_of(b);
  return !are_of_one_tensor || volume(intersect(a.layout.box, b.layout.box)) > 0;
}

bool any_share(const std::vector<Tile>& some, const std::vector<Tile>& others) {
  return std::ranges::find_first_of(some, others, share_entries) != some.end();
}

/// True for a copy or a fill that prepares one of a message's buffers.
bool packs(const Step& step, const Step& message) {
  const bool is_fill = std::holds_alternative<steps::Compute>(step.action) && step.reads.empty();
  return (runs_one_of<Copy>(step) || is_fill) &&
         std::ranges::count(joined(message.reads, message.writes), step.writes[0].buffer,
                            &Tile::buffer) > 0;
}

bool may_pass(const Step& moved, const Step& earlier) {
  return (std::holds_alternative<steps::Compute>(earlier.action) ||
          std::holds_alternative<steps::Wait>(earlier.action)) &&
         !any_share(earlier.writes, moved.reads) && !any_share(earlier.writes, moved.writes) &&
         !any_share(earlier.reads, moved.writes);
}

}  // namespace

void start_messages_early(Program& program) {
  const std::vector<Step>& all = program.steps;
  Axes order = axis_range(0, count_of(all));
  for (int start = 0; start + 1 < count_of(all); ++start) {
    const auto* wait = std::get_if<steps::Wait>(&all[start + 1].action);
    if (wait == nullptr || wait->start != start || program.device(all[start]) == Device::cpu)
      continue;
    Step moved = all[start];
    int first = start;
    for (; first > 0 && packs(all[order[first - 1]], all[start]); --first) {
      moved.reads = joined(std::move(moved.reads), all[order[first - 1]].reads);
      moved.writes = joined(std::move(moved.writes), all[order[first - 1]].writes);
    }
    int place = first;
    while (place > 0 && may_pass(moved, all[order[place - 1]])) {
      if (runs_one_of<Conv, Contract, Attention>(all[order[--place]])) {
        std::rotate(order.begin() + place, order.begin() + first, order.begin() + start + 1);
        break;
      }
    }
  }
  program.select_steps(order);
  measure_lifetimes(program);
}

}  // namespace tilewise
