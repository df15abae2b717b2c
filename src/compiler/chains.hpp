#pragma once

#include "compiler/program.hpp"

namespace tilewise {

/// Joins consecutive kernels into chains, wherever a cost model expects that to save time. So
/// biases, activations, statistics and updates run on slabs that their neighbours have just had in
/// cache, and attention's scores exist only a block at a time. It needs the buffers' lifetimes.
///
/// `at_any_cost` makes every chain that can be made, which lets tests use small tensors.
void form_chains(Program& program, const Backend& backend, bool at_any_cost);

}  // namespace tilewise
