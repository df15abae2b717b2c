#pragma once

#include "compiler/program.hpp"

namespace tilewise {

enum class Chaining : std::uint8_t {
  worthwhile,
  /// Just those of these that begin with an expansion. They save the most memory, and are quick to
  /// find.
  from_expansions,
  /// Every chain that can be made, which lets tests use small tensors.
  at_any_cost,
};

/// Joins consecutive kernels into chains, wherever a cost model expects that to save time. So
/// biases, activations, statistics and updates run on slabs that their neighbours have just had in
/// cache, and attention's scores exist only a block at a time. It needs the buffers' lifetimes.
void form_chains(Program& program, const Backends& backends, Chaining which);

}  // namespace tilewise
