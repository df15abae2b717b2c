#include "backend/cpu/conv/winograd_plan.hpp"

#include <bit>

#include "backend/cpu/simd/products.hpp"

namespace tilewise::cpu {
namespace {

/// The L2 cache budget of one transformed piece.
constexpr Index piece_floats = 56 << 10;
/// The cost, in matmul FLOPs, of transforming one channel at one point along one axis.
constexpr double work_per_point = 8;
/// The cost of fetching one entry of the filter and transposing it.
constexpr double work_per_tap = 24;

std::vector<WinogradRule> rules_for(const Window& window) {
  if (window.stride != 1 || (window.dilation != 1 && window.size > 1)) return {};
  if (window.size == 1) return {WinogradRule{}};
  std::vector<WinogradRule> fitting(winograd_rules.begin(), winograd_rules.end());
  std::erase_if(fitting, [&](const WinogradRule& rule) { return rule.taps != window.size; });
  return fitting;
}

/// The number of entries that the passes write per channel, going from `terms` to the points.
double passes(const WinogradRules& rules, Index (*terms)(const WinogradRule&)) {
  Index size = terms(rules[0]) * terms(rules[1]) * terms(rules[2]);
  Index written = 0;
  for (const WinogradRule& rule : rules) {
    size = size / terms(rule) * rule.points();
    if (rule.taps > 1) written += size;
  }
  return static_cast<double>(written);
}

double work_of(const WinogradPlan& plan, const Correlation& correlation, bool computes_filter) {
  const auto padded = [](Index count) { return static_cast<double>(round_up(count, 8)); };
  const auto tiles = static_cast<double>(plan.tiles);
  const auto channels = static_cast<double>(correlation.channels);
  const double filters = padded(correlation.filters);
  const double image = passes(plan.rules, [](const WinogradRule& rule) { return rule.points(); });
  const double output = passes(plan.rules, [](const WinogradRule& rule) { return rule.outputs; });
  const double filter = passes(plan.rules, [](const WinogradRule& rule) { return rule.taps; });
  // A register tile of fewer than 4 rows is latency-bound, and a short sum is dominated by stores.
  const double rows = std::max(computes_filter ? channels : tiles, 4.0);
  const double depth = (computes_filter ? tiles : channels) + 3;
  return 2.3 * static_cast<double>(plan.points) * rows * depth * filters +
         work_per_point * tiles * (image * padded(correlation.channels) + output * filters) +
         (work_per_point * filter + work_per_tap * static_cast<double>(correlation.taps())) *
             channels * filters;
}

void choose_blocks(WinogradPlan& plan, const Correlation& correlation, bool computes_filter) {
  const Index channels = round_up(correlation.channels, line_floats);
  plan.panel = std::min(std::max(product_routines().width(), line_floats),
                        round_up(correlation.filters, line_floats));
  plan.holds_filter = plan.tiles > correlation.filters;
  const Index fitting = piece_floats / plan.points;
  // A power of two gives threads equal numbers of chunks at the usual widths.
  const auto chunk =
      static_cast<Index>(std::bit_floor(static_cast<std::size_t>(fitting / plan.panel)));
  plan.chunk = std::clamp(chunk, line_floats, channels);
  plan.block = plan.tiles;
  if (!plan.holds_filter) return;
  plan.chunk = channels;
  // Each block reads the whole filter, so a filter that spills from the cache needs several tiles
  // per block. The gradient pass also writes the filter, and the tiles are its reduction axis.
  const bool spills = correlation.channels * correlation.filters > fitting;
  const Index least = computes_filter ? 6 : (spills ? 2 : 1);
  plan.block = std::min(
      plan.tiles,
      std::clamp<Index>(fitting / (channels + plan.panel) / tile_rows, least, 16) * tile_rows);
}

}  // namespace

std::optional<WinogradPlan> plan_winograd(const Correlation& correlation, bool computes_filter) {
  const Volume& volume = correlation.volume;
  std::optional<WinogradPlan> best;
  for (const WinogradRule& depth : rules_for(volume[0].window)) {
    for (const WinogradRule& height : rules_for(volume[1].window)) {
      for (const WinogradRule& width : rules_for(volume[2].window)) {
        WinogradPlan plan{
            .rules = {depth, height, width}, .points = 1, .tiles = correlation.samples};
        for (int axis = 0; axis < max_spatial_axes; ++axis) {
          plan.grid[axis] = ceil_div(volume[axis].outputs, plan.rules[axis].outputs);
          plan.tiles *= plan.grid[axis];
          plan.points *= plan.rules[axis].points();
        }
        plan.work = work_of(plan, correlation, computes_filter);
        if (plan.points > 1 && (!best || plan.work < best->work)) best = plan;
      }
    }
  }
  if (best) choose_blocks(*best, correlation, computes_filter);
  return best;
}

}  // namespace tilewise::cpu
