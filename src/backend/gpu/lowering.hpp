#pragma once

#include "backend/gpu/recipe.hpp"

namespace tilewise::gpu {

// Lowers each primitive to launches. None of these functions needs a GPU.

Recipe lower_attention(const Call& call, const Settings& settings);
Recipe lower_concat(const Call& call, const Settings& settings);
Recipe lower_contract(const Call& call, const Settings& settings);
Recipe lower_copy(const Call& call, const Settings& settings);
Recipe lower_fused(const Call& call, const Settings& settings);
Recipe lower_gather(const Call& call, const Settings& settings);
Recipe lower_hash(const Call& call, const Settings& settings);
Recipe lower_iota(const Call& call, const Settings& settings);
Recipe lower_pool(const Call& call, const Settings& settings);
Recipe lower_random(const Call& call, const Settings& settings);
Recipe lower_resample(const Call& call, const Settings& settings);
Recipe lower_scan(const Call& call, const Settings& settings);
Recipe lower_sort(const Call& call, const Settings& settings);
Recipe lower_tessellate(const Call& call, const Settings& settings);

Recipes lower_conv(const Call& call, const Settings& settings);
/// For windows that do not overlap, where cuDNN would be slower or have only its generic engine.
std::optional<Recipe> lower_conv_to_product(const Call& call, const Settings& settings);
/// Plain sums of products, for any convolution.
Recipe lower_direct_conv(const Call& call, const Settings& settings);

/// Copies between views of one shape, in any types and axis orders.
void copy(const View& source, const View& target, const Settings& settings, Recipe& recipe);
/// Sets each target entry to the source entry with the same global coordinates, or to 0 outside the
/// source. With `adds`, accumulates instead.
void copy_overlap(const View& source, const View& target, bool adds, const Settings& settings,
                  Recipe& recipe);
void fill_with_zeros(const View& target, const Settings& settings, Recipe& recipe);

}  // namespace tilewise::gpu
