#pragma once

#include <functional>

#include "runtime/runtime.hpp"

namespace tilewise {

/// Writes a box of the named input, densely and in row-major order. `shape` is the input's own or a
/// reshaping of it.
using Feeder = std::function<void(const std::string& name, const Shape& shape, const Layout& box,
                                  std::byte* target)>;

/// The part of a run before its yield, or after it. A program with no yield has just the first.
enum class Stage : std::uint8_t { forward, backward };

/// Allocates the memory that all runs of a program share: its variables, arenas and input staging.
void allocate(Runtime& runtime, const Program& program);

/// Starts copying the GPU's inputs for a later run, and returns the ticket for that run.
Index send_inputs(Runtime& runtime, const Program& program, Stage stage, const Feeder& feed);

/// A program bound to addresses. It owns the frame: the memory that a run keeps across the yield.
/// All ranks must run the same stages of the same programs in the same order.
class Executor {
 public:
  /// It keeps references to both.
  Executor(Runtime& runtime, const Program& program);

  /// A GPU may still be running when this returns. With a ticket that is still valid, the GPU's
  /// inputs are not read again.
  void run(Stage stage, const Feeder& feed, Index ticket = 0);

  /// Makes runs compute an output in `memory`, which overlaps no other tensor, or in the arena
  /// again if that is null. Returns false if it stays in the arena: because it is sent, say, or
  /// because both stages use it. A new binding of the addresses also brings it back.
  bool redirect_output(int index, std::byte* memory);

  /// Takes the contents of the frame of another executor of the same program.
  void copy_frame(const Executor& other);

  /// Passes this rank's entries of an output to `use`, on the host. They last until any program of
  /// the runtime runs or allocates.
  void lend_output(int index,
                   const std::function<void(const Layout&, const std::byte*)>& use) const;

 private:
  /// A step with its addresses resolved.
  struct Bound {
    Addresses addresses;
    std::unique_ptr<Communication> communication;
  };

  struct BoundStage {
    /// The steps that feed the GPU, which come first, and the others.
    Interval gpu_feeds;
    Interval steps;
    /// The libraries set themselves up in a first run, which cannot be captured.
    bool has_run = false;
    /// Launches the CUDA graph.
    std::function<void()> replay;
  };

  /// An output's buffer that can move, and the bound addresses that lie in it.
  struct Movable {
    int buffer;
    std::byte* home;
    std::vector<std::byte**> uses;
  };

  void bind();
  void find_movable_outputs();
  void move(const Movable& output, std::byte* memory);
  /// The buffers of the copy-on-write variables whose first write needs no copy. It copies the
  /// others that the program writes.
  std::set<int> find_overwritten();
  void run_stage(BoundStage& bound, const Feeder& feed);
  void take_inputs(Interval gpu_feeds);
  void run_steps(Interval range, const Feeder& feed);
  void run_step(int index, const Feeder& feed);
  std::unique_ptr<Communication> communication_for(const Step& step) const;
  std::byte* address(const Tile& tile) const { return buffers_[tile.buffer] + tile.offset; }
  void poison_at_boundary(Index step) const;

  Runtime& runtime_;
  const Program& program_;
  PerDevice<Memory> frame_;
  bool is_all_on_gpu_;
  /// The runtime's generation when the addresses were resolved.
  std::optional<Index> generation_;
  std::vector<std::byte*> buffers_;
  /// The variables that the next run updates out of place, into their spare memory.
  Names moving_;
  std::vector<Bound> bound_;
  /// By output number.
  std::map<int, Movable> movable_;
  std::array<BoundStage, 2> stages_;
};

}  // namespace tilewise
