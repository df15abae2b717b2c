#include <fmt/format.h>
#include "backend/gpu/lowering.hpp"

namespace tilewise::gpu {

/// A merge sort, with a launch for each doubling of the runs. The last writes the result.
Recipe lower_sort(const Call& call, const Settings& /*settings*/) {
  const Layout& result = call.results[0];
  const Index length = result.shape().back();
  int passes = 1;
  while (Index{1} << passes < length) ++passes;
  Recipe recipe;
  const std::array<Address, 2> orders = {Address{1}, recipe.reserve(result.bytes())};
  for (int pass = 0; pass < passes; ++pass) {
    const std::string code = fmt::format(
        "merge_runs<{}, {}>(p0, p1, p2, Index(block) * block_threads + threadIdx.x, {});\n", length,
        Index{1} << pass, volume(result.box));
    recipe.actions.push_back({Routine{code, ceil_div(volume(result.box), block_threads)},
                              {{0}, orders[(passes - pass) % 2], orders[(passes - pass + 1) % 2]}});
  }
  return recipe;
}

}  // namespace tilewise::gpu
