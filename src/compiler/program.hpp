#pragma once

#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "backend/backend.hpp"
#include "geometry/distribution.hpp"

namespace tilewise {

/// A variable as a graph declares it.
struct Declaration {
  std::string name;
  Type type;
  double initial = 0;
  /// The box that each rank stores, densely and in row-major order.
  Distribution sharding;
  Device device = Device::cpu;

  Index bytes(int rank) const { return volume(sharding.box(rank)) * size_of(type.dtype); }
};

struct Buffer {
  Index bytes = 0;
  Device device = Device::cpu;
  /// A variable's buffer outlasts the run. The others lie in their device's arena.
  std::shared_ptr<const Declaration> variable;
  /// Offsets below the size of the program's frame lie in the frame, and the others in the arena
  /// that all programs share.
  Index arena_offset = 0;
  /// The steps from the first that touches it to the last.
  Interval lifetime;
};

/// A box of a tensor, at an offset in a buffer.
struct Tile {
  int buffer = 0;
  /// In bytes.
  Index offset = 0;
  Layout layout;

  Tile part(const Box& box) const {
    const Index skipped = volume(box) == 0 ? 0 : layout.offset_of(box) * size_of(layout.dtype);
    return {buffer, offset + skipped, {layout.dtype, box, layout.strides}};
  }
  bool operator==(const Tile&) const = default;
};

inline Index bytes_of(const std::vector<Tile>& tiles) {
  Index bytes = 0;
  for (const Tile& tile : tiles) bytes += tile.layout.bytes();
  return bytes;
}

/// The layer that a step belongs to, as an index into the graph's origins, and its phase.
struct Cause {
  int origin = 0;
  Phase phase = Phase::forward;
};

namespace steps {

/// Runs a kernel. `kernel` and `workspace` are set once the buffers are final.
struct Compute {
  Call call;
  std::shared_ptr<Kernel> kernel;
  int workspace = 0;
  /// If set, the kernel runs this whole chain, of which `call` is the first link.
  std::shared_ptr<const Chain> chain;
  /// For each link.
  std::vector<Cause> causes;
};
/// Fills a row-major tile with a box of an input, which has the given shape.
struct Feed {
  std::string name;
  Shape shape;
};
/// Copies a dense tile to the other device.
struct Move {};

/// Starts sending each read tile, and receiving each written one. All are dense.
struct Exchange {
  std::vector<int> send_peers;
  std::vector<int> receive_peers;
  /// The messages are terms of the result that the ranks have just computed.
  bool accumulates = false;
};
/// Starts an in-place all-reduce of the written tile.
struct AllReduce {
  std::vector<int> group;
  Reduction reduction;
};
/// Finishes what an earlier step started, and lists the same tiles.
struct Wait {
  int start;
};
/// Pauses the run, with no message in flight. It reads the outputs that are complete.
struct Yield {};

}  // namespace steps

struct Step {
  std::variant<steps::Compute, steps::Feed, steps::Move, steps::Exchange, steps::AllReduce,
               steps::Wait, steps::Yield>
      action;
  std::vector<Tile> reads;
  std::vector<Tile> writes;
  Cause cause;
};

/// One collective on a tensor, for reports.
struct Movement {
  enum class Kind : std::uint8_t {
    halo,
    halo_sum,
    redistribute,
    gather,
    reduce_scatter,
    all_reduce
  };

  Kind kind;
  int origin;
  Phase phase;
  Shape shape;
  Split from;
  Split to;
  /// What this rank sends. An all-reduce is counted as a ring.
  Index bytes;
};

constexpr std::string_view name_of(Movement::Kind kind) {
  constexpr std::array names = {"halo",   "halo sum",       "redistribute",
                                "gather", "reduce-scatter", "all-reduce"};
  return names[static_cast<int>(kind)];
}

/// Everything that one rank does in one run of a graph.
struct Program {
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  /// Dense and row-major.
  std::vector<Tile> outputs;
  PerDevice<Index> arenas;
  /// The memory that a run keeps across the yield.
  PerDevice<Index> frame;
  /// All ranks list the same ones, with their own bytes.
  std::vector<Movement> movements;
  /// The names of the graph's origins.
  std::vector<std::string> origins;
  /// As in `Graph`.
  bool has_tensors_on_gpu = false;

  /// The steps before the yield, and those after it. Without a yield the first has them all.
  std::array<Interval, 2> stages() const {
    const Index yield =
        std::ranges::find_if(
            steps,
            [](const Step& step) { return std::holds_alternative<steps::Yield>(step.action); }) -
        steps.begin();
    return {Interval{0, yield}, {std::min(yield + 1, std::ssize(steps)), std::ssize(steps)}};
  }
  /// The number of leading outputs that the yield delivers.
  int outputs_at_yield() const {
    const Index yield = stages()[0].end;
    return yield < std::ssize(steps) ? count_of(steps[yield].reads) : 0;
  }

  Index arena_bytes() const { return arenas.cpu + arenas.gpu; }
  Device device(const Tile& tile) const { return buffers[tile.buffer].device; }
  /// Where a step's results are, or else its operands.
  Device device(const Step& step) const {
    return device(step.writes.empty() ? step.reads[0] : step.writes[0]);
  }

  std::vector<Kernel*> kernels(Device on) const {
    std::vector<Kernel*> all;
    for (const Step& step : steps) {
      const auto* compute = std::get_if<steps::Compute>(&step.action);
      if (compute != nullptr && compute->call.device == on) all.push_back(compute->kernel.get());
    }
    return all;
  }

  bool feeds_gpu(const Step& step) const {
    return std::holds_alternative<steps::Feed>(step.action) && device(step) == Device::gpu;
  }

  /// The size of the staging buffer, which holds the GPU's inputs of one run.
  Index staging_bytes() const {
    Index bytes = 0;
    for (const Step& step : steps) {
      if (feeds_gpu(step) && !has_tensors_on_gpu)
        bytes += round_up(bytes_of(step.writes), memory_alignment);
    }
    return bytes;
  }

  /// The bytes of the named inputs that one run reads.
  Index fed_bytes(const std::set<std::string>& names) const {
    Index bytes = 0;
    for (const Step& step : steps) {
      const auto* feed = std::get_if<steps::Feed>(&step.action);
      if (feed != nullptr && names.contains(feed->name)) bytes += bytes_of(step.writes);
    }
    return bytes;
  }

  /// Keeps just the listed steps, in that order.
  void select_steps(const std::vector<int>& kept) {
    std::vector<int> new_index(steps.size());
    std::vector<Step> selected;
    for (const int old : kept) {
      new_index[old] = count_of(selected);
      auto* wait = std::get_if<steps::Wait>(&selected.emplace_back(std::move(steps[old])).action);
      if (wait != nullptr) wait->start = new_index[wait->start];
    }
    steps = std::move(selected);
  }
};

}  // namespace tilewise
