#pragma once

#include "compiler/program.hpp"

namespace tilewise {

enum class Chaining : std::uint8_t {
  worthwhile,
  /// Only the worthwhile chains that begin with an expansion. They save the most memory, and are
  /// quick to find.
  from_expansions,
  /// Every chain that can be made, which lets tests use small tensors.
  at_any_cost,
};

/// Loop-tiles consecutive kernels together, wherever a cost model expects that to save time.
/// Biases, activations, statistics and updates then read slabs that are still in cache, and
/// attention's scores exist only a block at a time. It needs the buffers' lifetimes.
void form_chains(Program& program, const Backends& backends, Chaining which);

}  // namespace tilewise
