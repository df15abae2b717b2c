#include <algorithm>

#include "backend/gpu/lowering.hpp"
#include "backend/matrices.hpp"

namespace tilewise::gpu {
namespace {

using namespace matrices;

/// Coalesces loops that are contiguous in all tensors, and puts the longest last.
Nest merged(Nest loops) {
  std::ranges::sort(loops, std::greater<>(), [](const Loop& loop) { return loop.strides[c]; });
  Nest nest;
  for (Loop& loop : loops) append_loop(nest, std::move(loop));
  if (nest.empty()) nest.push_back({1, Strides(3, 0)});
  std::ranges::stable_sort(nest, {}, &Loop::extent);
  return nest;
}

bool is_contiguous(const Loop& loop, int tensor) {
  return loop.extent == 1 || loop.strides[tensor] == 1;
}

}  // namespace

Recipe lower_contract(const Call& call, const Settings& settings) {
  const auto [sizes, batches] = as_products(call);
  Nest outer = merged(batches);
  const Loop stack = take_loop(outer);
  const auto matrix = [&](int tensor, const Loop& down, const Loop& across) {
    const bool is_transposed = !is_contiguous(down, tensor);
    const Loop& inner = is_transposed ? across : down;
    const Loop& next = is_transposed ? down : across;
    ensure(is_contiguous(inner, tensor), "a matrix has gaps along both its sides");
    return Product::Matrix{call.layout(tensor).dtype, is_transposed,
                           next.extent == 1 ? inner.extent : next.strides[tensor],
                           stack.strides[tensor]};
  };
  // The library's result is column-major, so a row-major one is the product of the transposes.
  const bool is_swapped = is_contiguous(sizes[columns], c);
  const Axes tensors = is_swapped ? Axes{b, a, c} : Axes{a, b, c};
  const Loop& down = sizes[is_swapped ? columns : rows];
  const Loop& across = sizes[is_swapped ? rows : columns];
  const Product product{down.extent,
                        across.extent,
                        sizes[depth].extent,
                        stack.extent,
                        {matrix(tensors[0], down, sizes[depth]),
                         matrix(tensors[1], sizes[depth], across), matrix(c, down, across)},
                        settings.tf32.in_products};
  Recipe recipe;
  for (Index trip = 0; trip < trip_count(outer); ++trip) {
    Action& action = recipe.actions.emplace_back(product);
    for (const int tensor : tensors) {
      action.addresses.push_back(
          {tensor, offset_at(outer, tensor, trip) * size_of(call.layout(tensor).dtype)});
    }
  }
  return recipe;
}

}  // namespace tilewise::gpu
