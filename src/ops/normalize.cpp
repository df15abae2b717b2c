#include "ops/normalize.hpp"

#include "ops/checks.hpp"
#include "ops/composite.hpp"
#include "ops/generate.hpp"
#include "ops/reduce.hpp"

namespace tilewise {

Population population_along(Value x, const Axes& axes, double epsilon) {
  check_axes(x.shape(), axes);
  const double count = count_along(x, axes);
  return {axes, count, count, epsilon};
}

Normalized normalize(Value x, const Population& population, Value scale, Value bias) {
  check_floating(x, "a normalization");
  if (!scale) scale = constant_for(x, 1);
  if (!bias) bias = constant_for(x, 0);
  const auto total = [&](Value v) { return population.pool(sum(v, population.axes)); };
  // Center first: E[xx] - E[x]E[x] loses digits when the mean is large. `x - mean` is repeated at
  // each use, since recomputing it inside a fused kernel is cheaper than storing it.
  const Value mean = total(x) / population.count;
  const Value variance =
      map("Max", {total(square(x - mean)) / population.divisor, population.floor});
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
