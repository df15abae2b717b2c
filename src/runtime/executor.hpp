#pragma once

#include <functional>

#include "runtime/execution.hpp"
#include "runtime/runtime.hpp"

namespace tilewise {

/// Allocates the memory that all runs of a program share: its variables, arenas and input staging.
void allocate(Runtime& runtime, const Program& program);

/// Starts copying the GPU's inputs for a later run, and returns the ticket for that run.
Index send_inputs(Runtime& runtime, const Program& program, Stage stage, const Feeder& feed);

/// A program bound to addresses.
class Executor final : public Execution {
 public:
  /// It keeps references to both.
  Executor(Runtime& runtime, const Program& program);

  void run(Stage stage, const Feeder& feed, Index ticket = 0) override;
  bool redirect_output(int index, std::byte* memory) override;
  void lend_output(int index, const OutputSink& use) const override;
  void lend_output_in_place(int index, const OutputSink& use) const override;
  void copy_frame(const Execution& source) override;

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
    /// Its number among the runtime's captures.
    Index capture = 0;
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
  /// Drops the stage's graph unless all ranks have one from the same capture, and likewise for its
  /// first run.
  void agree_on_capture(BoundStage& bound) const;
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
