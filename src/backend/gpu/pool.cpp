#include "ops/pool.hpp"

#include <fmt/ranges.h>

#include "backend/gpu/lowering.hpp"
#include "backend/gpu/text.hpp"
#include "backend/gpu/windows.hpp"
#include "ops/windowed.hpp"

namespace tilewise::gpu {
namespace {

using Coordinates = std::vector<std::string>;

/// The divisor of the average for the window at output `at`.
std::string divisor_at(const Pool& pool, const std::vector<LocalAxis>& axes,
                       const Coordinates& at) {
  if (pool.mode == PoolMode::average) return literal(double(entries(window_sizes(pool.windows))));
  Coordinates counts;
  for (int i = 0; i < count_of(axes); ++i) {
    counts.push_back(fmt::format("T(overlap<I>({}, {}, {}))",
                                 axes[i].input(at[first_spatial_axis + i], "0"),
                                 axes[i].window.size, axes[i].inputs));
  }
  return fmt::format("({})", fmt::join(counts, " * "));
}

/// Reduces each window of the image to an entry of `output`.
void reduce_windows(const Pool& pool, const View& image, const View& output, Sweep::Fold fold,
                    const Settings& settings, Recipe& recipe) {
  Sweep sweep(widened(image.layout.dtype), settings);
  const std::vector<LocalAxis> axes = local_axes(pool.windows, image, output, sweep);
  Coordinates taps;
  for (const LocalAxis& axis : axes) taps.push_back(sweep.reduce(axis.window.size));
  const auto [at, running] = walk(sweep, output);
  if (running >= first_spatial_axis) sweep.vectorize(1);
  Coordinates read = at;
  std::string is_inside;
  for (int i = 0; i < count_of(axes); ++i) {
    std::string& index = read[first_spatial_axis + i];
    index = sweep.let(axes[i].input(index, taps[i]));
    is_inside = both(is_inside, axes[i].is_inside(index));
  }
  const bool is_mean = fold == Sweep::Fold::sum;
  // The maximum skips NaN, so reading padding as NaN excludes it.
  sweep.write(entry_of(output, at, running),
              sweep.read(entry_of(image, read, running), is_inside, is_mean ? "0" : "NAN"), fold,
              is_mean ? divisor_at(pool, axes, at) : "");
  sweep.append_to(recipe);
}

/// Each entry of the image gathers from the windows that cover it, so threads write disjoint data.
void hand_back(const Pool& pool, const View& dy, const View& winners, const View& dx,
               const Settings& settings, Recipe& recipe) {
  Sweep sweep(widened(dx.layout.dtype), settings);
  const std::vector<LocalAxis> axes = local_axes(pool.windows, dx, dy, sweep);
  Coordinates nth;
  for (const LocalAxis& axis : axes)
    nth.push_back(sweep.reduce(ceil_div(axis.window.size, axis.window.stride)));
  const auto [at, running] = walk(sweep, dx);
  if (running >= first_spatial_axis) sweep.vectorize(1);
  Coordinates read = at;
  std::string covers;
  std::string tap_number = "0";
  for (int i = 0; i < count_of(axes); ++i) {
    const auto [size, stride, pad, dilation] = axes[i].window;
    std::string& index = read[first_spatial_axis + i];
    const std::string padded = sweep.let(fmt::format("{} + {}", index, pad));
    index = sweep.let(fmt::format("{} / {} - {}", padded, stride, nth[i]));
    const std::string tap = sweep.let(fmt::format("{} - {} * {}", padded, index, stride));
    covers = both(covers, both(within(index, axes[i].outputs), within(tap, size)));
    tap_number = sweep.let(fmt::format("{} * {} + {}", tap_number, size, tap));
  }
  const std::string gradient = sweep.read(entry_of(dy, read, running), covers);
  const std::string share =
      pool.mode == PoolMode::max
          ? fmt::format("{} == T({}) ? {} : 0",
                        sweep.read(entry_of(winners, read, running), covers), tap_number, gradient)
          : fmt::format("{} ? {} / {} : 0", covers, gradient, divisor_at(pool, axes, read));
  sweep.write(entry_of(dx, at, running), share, Sweep::Fold::sum);
  sweep.append_to(recipe);
}

}  // namespace

Recipe lower_pool(const Call& call, const Settings& settings) {
  using enum Sweep::Fold;
  const auto& pool = op_of<Pool>(call);
  const View first = View::of(call, 0);
  const View result = View::of(call, count_of(call.operands));
  Recipe recipe;
  if (!pool.adjoint) {
    reduce_windows(pool, first, result, pool.mode == PoolMode::max ? max : sum, settings, recipe);
    return recipe;
  }
  View winners;
  if (pool.mode == PoolMode::max) {
    const Index taps = entries(window_sizes(pool.windows));
    if (taps > 1 << 24) reject("a GPU pools windows of at most 2^24 entries. Use two poolings.");
    // Either type holds the tap indices exactly.
    winners.layout = Layout::dense(taps <= 2048 ? DType::f16 : DType::f32, first.layout.box,
                                   channels_last_order(first.layout.rank()));
    winners.address = recipe.reserve(winners.layout.bytes());
    reduce_windows(pool, View::of(call, 1), winners, first_max, settings, recipe);
  }
  hand_back(pool, first, winners, result, settings, recipe);
  return recipe;
}

}  // namespace tilewise::gpu
