#pragma once

#include <functional>
#include <memory>

#include "comm/communicator.hpp"
#include "compiler/compile.hpp"
#include "runtime/inbox.hpp"
#include "runtime/profile.hpp"
#include "runtime/trace.hpp"
#include "runtime/variables.hpp"

namespace tilewise {

/// Writes a box of the named input, densely and in row-major order. `shape` is the input's own or a
/// reshaping of it.
using Feeder = std::function<void(const std::string& name, const Shape& shape, const Layout& box,
                                  std::byte* target)>;

/// A rank's GPU.
struct Gpu {
  gpu::Driver& driver;
  /// For messages whose bytes are on it.
  Communicator& communicator;
  /// Runs may be recorded and replayed, which needs messages that the host takes no part in.
  bool allows_replay = false;
};

/// What the plans of one rank share. They take turns with one arena on each device.
class Runtime {
 public:
  Runtime(const Backends& devices, Communicator& ranks, const Gpu* card = nullptr);

  /// Grows the arenas if need be, which loses their contents.
  PerDevice<std::byte*> arenas(const PerDevice<Index>& bytes);
  /// The arenas, the inbox and the variables together.
  Index bytes() const;

  /// Some entries of a variable, wherever they are stored. All ranks call this together.
  std::vector<double> read(const std::string& name, Interval range);
  Array read(const std::string& name);

  Backends backends;
  Communicator& communicator;
  const Gpu* gpu;
  /// Null without a GPU.
  std::unique_ptr<Inbox> inbox;
  Variables variables;
  /// A debugging aid: memory is filled with NaN whenever it holds no live value.
  bool poison = false;
  /// If set, it gets every step that runs, and each step waits for the GPU.
  Trace* trace = nullptr;
  Profile* profile = nullptr;

 private:
  PerDevice<Memory> arenas_;
  PerDevice<Index> arena_bytes_;
};

/// A compiled graph. All ranks must run the same plans in the same order.
class Plan {
 public:
  /// Compiles and takes memory, without communicating.
  Plan(Runtime& runtime, Graph graph, const CompileOptions& options = {});

  /// All of its tensors, workspaces and messages lie in the arenas. A GPU may still be at work when
  /// this returns. With a ticket that still holds, the GPU's inputs are not read again.
  void run(const Feeder& feed, Index ticket = 0);
  /// Sends the GPU its inputs for a later run, and returns the ticket for that.
  Index read_ahead(const Feeder& feed);

  /// Outputs last until any plan of this runtime runs, or a new one is made.
  Array output(int index) const;
  /// Hands over this rank's entries of an output, on the host.
  void lend_output(int index,
                   const std::function<void(const Layout&, const std::byte*)>& use) const;

  const Program& program() const { return program_; }

 private:
  /// A step with its addresses worked out.
  struct Bound {
    Addresses addresses;
    std::unique_ptr<Communication> communication;
  };

  void bind();
  void take_inputs();
  void run_steps(const Feeder& feed);
  void run_step(int index, const Feeder& feed);
  std::unique_ptr<Communication> communication_for(const Step& step) const;
  std::byte* address(const Tile& tile) const { return buffers_[tile.buffer] + tile.offset; }
  void poison_at_boundary(Index step) const;

  Runtime& runtime_;
  Program program_;
  /// The steps that feed the GPU, which come first.
  int gpu_feeds_ = 0;
  Index inbox_bytes_ = 0;
  bool is_all_on_gpu_ = false;
  PerDevice<std::byte*> arenas_;
  std::vector<std::byte*> buffers_;
  std::vector<Bound> bound_;
  /// The libraries set themselves up in a first run, which cannot be recorded.
  bool has_run_ = false;
  std::function<void()> replay_;
};

}  // namespace tilewise
