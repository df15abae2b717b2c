#include "ops/tessellate.hpp"

#include <numeric>

#include <fmt/format.h>

#include "backend/gpu/lowering.hpp"
#include "backend/gpu/sweep.hpp"
#include "backend/gpu/text.hpp"

namespace tilewise::gpu {
namespace {

/// Vectors must not straddle the end of a period or of either box.
Index granule_of(Index period, Interval pattern, Interval tiled) {
  return std::gcd(std::gcd(period, pattern.begin), std::gcd(tiled.begin, tiled.end));
}

void repeat(const View& pattern, const View& tiled, const Shape& periods, Sweep& sweep) {
  const auto [at, running] = walk(sweep, tiled);
  std::vector<std::string> wrapped = at;
  for (int axis = 0; axis < count_of(at); ++axis) {
    const Interval held = pattern.layout.box[axis];
    const Interval written = tiled.layout.box[axis];
    if (periods[axis] == 1 || held == written) continue;
    sweep.expect_index(periods[axis]);
    wrapped[axis] =
        sweep.let(fmt::format("U({} + {}) % {} - {}", at[axis], written.begin % periods[axis],
                              periods[axis], held.begin));
    if (axis == running) sweep.vectorize(granule_of(periods[axis], held, written));
  }
  sweep.write(entry_of(tiled, at, running), sweep.read(entry_of(pattern, wrapped, running)));
}

void add_repeats(const View& pattern, const View& tiled, const Shape& periods, Sweep& sweep) {
  const AxisOrder order = tiled.layout.order();
  std::vector<std::string> at(order.size());
  std::vector<std::string> spread(order.size());
  std::string is_inside;
  for (const int axis : order) {
    const Interval held = pattern.layout.box[axis];
    const Interval read = tiled.layout.box[axis];
    const Index period = periods[axis];
    const Index first = read.begin / period * period;
    const Index repeats = ceil_div(read.end - first, period);
    const std::string nth = sweep.reduce(repeats);
    at[axis] = period == 1 ? "0" : sweep.keep(held.size());
    sweep.expect_index(repeats * period);
    spread[axis] = sweep.let(
        fmt::format("{} * {} + {} + {}", nth, period, at[axis], first + held.begin - read.begin));
    if (repeats * held.size() != read.size())
      is_inside = both(is_inside, within(spread[axis], read.size()));
    if (axis == order.back()) sweep.vectorize(period == 1 ? 0 : granule_of(period, held, read));
  }
  sweep.write(entry_of(pattern, at, order.back()),
              sweep.read(entry_of(tiled, spread, order.back()), is_inside), Sweep::Fold::sum);
}

}  // namespace

Recipe lower_tessellate(const Call& call, const Settings& settings) {
  const auto& op = op_of<Tessellate>(call);
  Sweep sweep(widened(call.results[0].dtype), settings);
  (op.adjoint ? add_repeats : repeat)(View::of(call, op.adjoint ? 1 : 0),
                                      View::of(call, op.adjoint ? 0 : 1),
                                      op.pattern_shape(call.types), sweep);
  Recipe recipe;
  sweep.append_to(recipe);
  return recipe;
}

}  // namespace tilewise::gpu
