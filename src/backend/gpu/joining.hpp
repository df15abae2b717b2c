#pragma once

#include "backend/gpu/recipe.hpp"

namespace tilewise::gpu {

// Several calls in one launch. The recipes' tensors count the chain's operands and then its
// results.

/// Each stage of the links' recipes, which have only routines, runs as one.
Recipe lower_batch(const Chain& chain, const std::vector<Recipe>& links);

/// True for fused passes whose slab one block can take through all of them, with what they hand on
/// in its shared memory. Softmax and normalization then read and write each row once.
bool fits_a_block(const Chain& chain);
Recipe lower_chain(const Chain& chain, const Settings& settings);

}  // namespace tilewise::gpu
