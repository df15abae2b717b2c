#pragma once

#include "backend/gpu/recipe.hpp"

namespace tilewise::gpu {

// Fuses several calls into one launch. The recipes number the chain's operands first, then its
// results.

/// Merges the nth launches of all links into one launch. The recipes must have only routines.
Recipe lower_batch(const Chain& chain, const std::vector<Recipe>& links);

/// True for a chain of fused kernels that one thread block can run on a slab, with intermediates in
/// shared memory. Softmax and normalization then read and write each row once.
bool fits_a_block(const Chain& chain);
Recipe lower_chain(const Chain& chain, const Settings& settings);

}  // namespace tilewise::gpu
