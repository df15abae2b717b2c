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
  Distribution home;
  Device device = Device::cpu;

  Index bytes(int rank) const { return volume(home.box(rank)) * size_of(type.dtype); }
};

struct Buffer {
  Index bytes = 0;
  Device device = Device::cpu;
  /// A variable's buffer outlasts the run. The others lie in their device's arena.
  std::shared_ptr<const Declaration> variable;
  Index arena_offset = 0;
  /// The steps from the first that touches it to the last.
  Interval lifetime;
};

/// A box of a tensor, somewhere in a buffer.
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

/// The layer that a step serves, as an index into the graph's origins, and in which pass.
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
  /// If set, the kernel runs all of this, of which `call` is the first link.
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
};
/// Starts combining the written tile in place.
struct AllReduce {
  std::vector<int> group;
  Reduction reduction;
};
/// Finishes what an earlier step started, and lists the same tiles.
struct Wait {
  int start;
};

}  // namespace steps

struct Step {
  std::variant<steps::Compute, steps::Feed, steps::Move, steps::Exchange, steps::AllReduce,
               steps::Wait>
      action;
  std::vector<Tile> reads;
  std::vector<Tile> writes;
  Cause cause;
};

/// Why entries of one tensor travel between ranks.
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
  /// What this rank sends. An all-reduce counts as a ring does.
  Index bytes;
};

/// Everything that one rank does in one run of a graph.
struct Program {
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  /// Dense and row-major.
  std::vector<Tile> outputs;
  PerDevice<Index> arenas;
  /// All ranks list the same ones, with their own bytes.
  std::vector<Movement> movements;
  /// The names of the graph's origins.
  std::vector<std::string> origins;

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

  /// The GPU's inputs wait side by side for the run that takes them.
  Index inbox_bytes() const {
    Index bytes = 0;
    for (const Step& step : steps) {
      if (feeds_gpu(step)) bytes += round_up(bytes_of(step.writes), memory_alignment);
    }
    return bytes;
  }

  /// What one run is fed of some inputs.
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
