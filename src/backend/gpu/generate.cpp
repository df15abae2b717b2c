#include "ops/generate.hpp"

#include <fmt/format.h>

#include "backend/gpu/lowering.hpp"
#include "backend/gpu/sweep.hpp"

namespace tilewise::gpu {
namespace {

/// The dot product of an entry's global coordinates with `strides`, in 64 bits.
std::string weighted_position(const View& view, const std::vector<std::string>& at, int running,
                              const Strides& strides) {
  std::string sum = fmt::format("Index({})", dot(corner_of(view.layout.box), strides));
  for (int axis = 0; axis < count_of(at); ++axis)
    sum +=
        fmt::format(" + Index({}{}) * {}", at[axis], axis == running ? " + v" : "", strides[axis]);
  return sum;
}

}  // namespace

Recipe lower_iota(const Call& call, const Settings& settings) {
  const View result = View::of(call, 0);
  Sweep sweep(widened(result.layout.dtype), settings);
  const auto [at, running] = walk(sweep, result);
  Strides strides(at.size(), 0);
  strides[op_of<Iota>(call).axis] = 1;
  sweep.write(entry_of(result, at, running), weighted_position(result, at, running, strides));
  Recipe recipe;
  sweep.append_to(recipe);
  return recipe;
}

Recipe lower_random(const Call& call, const Settings& settings) {
  const auto& random = op_of<Random>(call);
  ensure(random.variate == Variate::normal, "uniform numbers are drawn in fused passes");
  const View result = View::of(call, 2);
  Sweep sweep(DType::f64, settings);
  const auto [at, running] = walk(sweep, result);
  const std::string step = sweep.read({View::of(call, 0)});
  const std::string first_sample = sweep.read({View::of(call, 1)});
  const Strides strides = row_major_strides(call.types.result());
  sweep.write(
      entry_of(result, at, running),
      fmt::format("normal_at({}ULL, Index({}), Index({}) * {} + {})", random.stream.key, step,
                  first_sample, strides[0], weighted_position(result, at, running, strides)));
  Recipe recipe;
  sweep.append_to(recipe);
  return recipe;
}

}  // namespace tilewise::gpu
