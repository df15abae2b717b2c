#pragma once

#include <memory>

#include "comm/communicator.hpp"
#include "runtime/input_staging.hpp"
#include "runtime/profile.hpp"
#include "runtime/trace.hpp"
#include "runtime/variables.hpp"

namespace tilewise {

/// A rank's GPU.
struct Gpu {
  gpu::Driver& driver;
  /// For messages in its memory.
  Communicator& communicator;
  /// Its messages do not involve the host.
  bool is_direct = false;
  /// Runs may be captured as CUDA graphs. That needs direct messages.
  bool allows_replay = false;
};

/// What the programs of one rank share: variables, a communicator, and one arena on each device.
class Runtime {
 public:
  Runtime(const Backends& devices, Communicator& ranks, const Gpu* card = nullptr);

  /// Grows the arenas if need be, which loses their contents.
  PerDevice<std::byte*> arenas(const PerDevice<Index>& bytes);
  /// Frees the arenas and the variables, and detaches the trace and the profile.
  void release();
  /// Changes whenever an arena or a variable moves.
  Index generation() const { return arena_generation_ + variables.generation(); }
  /// The arenas, the input staging and the variables together.
  Index bytes() const;

  /// Some entries of a variable, wherever they are stored. All ranks call this together.
  std::vector<double> read(const std::string& name, Interval range);
  Array read(const std::string& name);

  Backends backends;
  Communicator& communicator;
  const Gpu* gpu;
  /// Null without a GPU.
  std::unique_ptr<InputStaging> staging;
  Variables variables;
  /// The CUDA graphs captured so far. It is the same on all ranks.
  Index captures = 0;
  /// A debugging aid: memory is filled with NaN whenever it holds no live value.
  bool poison = false;
  /// If set, it gets every step that runs, and each step waits for the GPU.
  Trace* trace = nullptr;
  Profile* profile = nullptr;
  /// If set, a run out of core passes it the fraction that is done, after each kernel. It may
  /// throw.
  std::function<void(double)> on_progress;

 private:
  PerDevice<Memory> arenas_;
  PerDevice<Index> arena_bytes_;
  Index arena_generation_ = 0;
};

}  // namespace tilewise
