#include "ops/normalize.hpp"

#include "base/error.hpp"
#include "ops/checks.hpp"
#include "ops/composite.hpp"
#include "ops/convert.hpp"
#include "ops/generate.hpp"
#include "ops/reduce.hpp"
#include "ops/reshape.hpp"

namespace tilewise {
namespace {

/// Tensors of more entries than this do not stay in a CPU's cache from one pass to the next.
constexpr Index most_cached_entries = Index{1} << 20;
/// Smaller blocks would have too many statistics.
constexpr double least_block = 256;

/// The axes of the blocks whose moments are computed first: all but the leading ones, along which
/// a chain cuts its slabs. Both sums then read a slab while it is in cache.
Axes block_axes(Value x, Axes axes) {
  if (entries(x.shape()) <= most_cached_entries || x.graph().current_device() != Device::cpu)
    return axes;
  std::ranges::sort(axes);
  for (int dropped = 0; dropped < 2 && axes.size() > 1; ++dropped) {
    const Axes rest(axes.begin() + 1, axes.end());
    if (axes[0] > 2 || count_along(x, rest) < least_block) break;
    axes = rest;
  }
  return axes;
}

/// A GPU chains the passes over a row in shared memory. Other populations would be read twice.
bool takes_one_pass(Value x, const Axes& axes) {
  return x.graph().current_device() == Device::gpu && x.dtype() == DType::f32 &&
         axes != Axes{x.rank() - 1} && count_along(x, axes) >= least_block;
}

/// From sums in double, where E[xx] - E[x]E[x] keeps the digits that floats have.
std::pair<Value, Value> moments_in_one_pass(Value x, const Population& population) {
  const Value first = raw_moment(x, population.axes, 1);
  const Value second = raw_moment(x, population.axes, 2);
  const Term& count = population.count;
  const Value total = population.pool(first);
  const Value wide_mean = total / (count.value ? convert(count.value, DType::f64) : count);
  const Value wide_squares = map("Max", {population.pool(second) - wide_mean * total, 0});
  const Value mean = with_gradient(convert(wide_mean, DType::f32), {x}, [=](Value dy) {
    return Values{broadcast(population.pool(dy) / population.count, x.shape())};
  });
  return {mean, with_gradient(convert(wide_squares, DType::f32), {x}, [=](Value dy) {
            return Values{(x - mean) * (2 * population.pool(dy))};
          })};
}

/// The mean, and the sum of squared deviations from it. In the type of `x`, both center first:
/// E[xx] - E[x]E[x] loses digits when the mean is large.
std::pair<Value, Value> moments(Value x, const Population& population) {
  if (takes_one_pass(x, population.axes)) return moments_in_one_pass(x, population);
  const auto total = [&](Value v) { return population.pool(sum(v, population.axes)); };
  const Axes inner = block_axes(x, population.axes);
  if (inner.size() == population.axes.size()) {
    const Value mean = total(x) / population.count;
    return {mean, total(square(x - mean))};
  }
  const double size = count_along(x, inner);
  const Value sums = sum(x, inner);
  const Value block_means = sums / size;
  const Value block_squares = sum(square(x - block_means), inner);
  const Value mean = total(sums) / population.count;
  return {mean, total(multiply_add(square(block_means - mean), size, block_squares))};
}

}  // namespace

Population population_along(Value x, const Axes& axes, double epsilon) {
  check_axes(x.shape(), axes);
  const double count = count_along(x, axes);
  return {axes, count, count, epsilon};
}

Population population_of_groups(Value x, Index groups, double epsilon) {
  if (x.rank() < 2 || groups < 1 || x.extent(1) % groups != 0)
    reject("the shape {} has no channels that make {} equal groups.", x.shape(), groups);
  // Only the per-channel sums are grouped, so the tensor keeps its shape and sharding.
  const Shape grouped = {x.extent(0), groups, x.extent(1) / groups};
  const auto pool = [grouped](Value sums) {
    return reshape(broadcast(sum(reshape(sums, grouped), {2}), grouped), sums.shape());
  };
  const Index size = x.sample_size() / groups;
  const auto count = static_cast<double>(size);
  return {axis_range(2, x.rank()), count, count, epsilon, 0, pool};
}

Normalized normalize(Value x, const Population& population, Value scale, Value bias) {
  check_floating(x, "a normalization");
  if (!scale) scale = constant_for(x, 1);
  if (!bias) bias = constant_for(x, 0);
  // `x - mean` is repeated at each use, since recomputing it inside a fused kernel is cheaper than
  // storing it.
  const auto [mean, squares] = moments(x, population);
  const Value variance = map("Max", {squares / population.divisor, population.floor});
  const Value spread = map("Rsqrt", {variance + population.epsilon});
  const Value gain = scale * spread;
  const Value y = multiply_add(x - mean, gain, bias);

  const auto rule = [=](Value dy) {
    const Value dy_sum = sum(dy, population.axes);
    const Value product_sum = sum(dy * (x - mean), population.axes);
    const Value dy_total = population.pool(scale * dy_sum);
    const Value correlation = population.pool(scale * product_sum);
    const Value offset = -(spread * dy_total / population.count);
    const Value slope = -(spread * square(spread) * correlation / population.divisor);
    const Value dx = multiply_add(dy, gain, multiply_add(x - mean, slope, offset));
    return Values{dx, sum_to(product_sum * spread, scale.shape()), sum_to(dy_sum, bias.shape())};
  };
  return {with_gradient(y, {x, scale, bias}, rule), mean, variance};
}

}  // namespace tilewise
