#pragma once

#include <functional>
#include <memory>

#include "comm/communicator.hpp"
#include "compiler/compile.hpp"
#include "runtime/profile.hpp"
#include "runtime/trace.hpp"
#include "runtime/variables.hpp"

namespace tilewise {

/// Writes a box of the named input, densely and in row-major order. `shape` is the input's own or a
/// reshaping of it.
using Feeder = std::function<void(const std::string& name, const Shape& shape, const Layout& box,
                                  std::byte* target)>;

/// What the plans of one rank share. They take turns with one arena.
class Runtime {
 public:
  Runtime(const Backend& device, Communicator& ranks)
      : backend(device), communicator(ranks), variables(device, ranks.rank()) {}

  /// Grows the arena if need be, which loses its contents.
  std::byte* arena(Index bytes);
  /// The arena and the variables together.
  Index bytes() const { return arena_bytes_ + variables.bytes(); }

  /// Some entries of a variable, wherever they are stored. All ranks call this together.
  std::vector<double> read(const std::string& name, Interval range);
  Array read(const std::string& name);

  const Backend& backend;
  Communicator& communicator;
  Variables variables;
  /// A debugging aid: memory is filled with NaN whenever it holds no live value.
  bool poison = false;
  /// If set, it gets every step that runs.
  Trace* trace = nullptr;
  Profile* profile = nullptr;

 private:
  Memory arena_;
  Index arena_bytes_ = -1;
};

/// A compiled graph. All ranks must run the same plans in the same order.
class Plan {
 public:
  /// Compiles and takes memory, without communicating.
  Plan(Runtime& runtime, Graph graph, const CompileOptions& options = {});

  /// All of its tensors, workspaces and messages lie in the arena.
  void run(const Feeder& feed);

  /// Outputs last until any plan of this runtime runs, or a new one is made.
  Array output(int index) const;

  const Program& program() const { return program_; }

 private:
  /// A step with its addresses worked out.
  struct Bound {
    Addresses addresses;
    std::unique_ptr<Communication> communication;
  };

  void bind();
  void run_step(int index, const Feeder& feed);
  std::unique_ptr<Communication> communication_for(const Step& step) const;
  std::byte* address(const Tile& tile) const { return buffers_[tile.buffer] + tile.offset; }
  void poison_at_boundary(Index step) const;

  Runtime& runtime_;
  Program program_;
  std::byte* arena_ = nullptr;
  std::vector<std::byte*> buffers_;
  std::vector<Bound> bound_;
};

}  // namespace tilewise
