#include "lbann/layers/registry.hpp"
#include "lbann/layers/spatial.hpp"
#include "ops/concat.hpp"
#include "ops/resample.hpp"
#include "ops/slice.hpp"
#include "ops/windowed.hpp"

namespace tilewise {
namespace {

using proto::Layer;
using Rule = Resampling::Rule;

Value upsample(LayerScope& layer, const Layer::Upsample& config) {
  const Rule linear = config.align_corners() ? Rule::linear_by_corners : Rule::linear;
  const auto rule = parse_choice<Rule>(config.upsample_mode(), "valid upsample_mode",
                                       {{"nearest", Rule::repeat}, {"linear", linear}});
  if (rule == Rule::repeat && config.align_corners()) {
    reject("align_corners is for the mode \"linear\". Remove it, or change upsample_mode.");
  }
  const bool listed = config.has_vectors();
  note_idle_fields(config, {listed ? "scale_factors_i" : "scale_factors"}, layer.notices());
  const int axes = check_spatial_axes(layer, config.num_dims());
  const Shape factors =
      listed ? per_axis(config.scale_factors(), axes, "scale_factors", 1, false)
             : per_axis(Shape{config.scale_factors_i()}, axes, "scale_factors_i", 1, false);
  // The last resampling is the largest, and has the longest contiguous runs on the outermost axis.
  Value y = layer.input();
  for (int i = axes - 1; i >= 0; --i) {
    const int axis = first_spatial_axis + i;
    if (y.extent(axis) > max_entries / factors[i]) {
      reject("its output passes the limit of 2^48 entries. Use a smaller factor.");
    }
    y = resample(y, axis, rule, y.extent(axis) * factors[i]);
  }
  return y;
}

/// Adds `before` and `after` entries along one axis.
using Padder = Value (*)(Value x, int axis, Index before, Index after);

Value pad_with_zeros(Value x, int axis, Index before, Index after) {
  return pad(x, axis, before, before + x.extent(axis) + after);
}

template <Rule By> Value pad_by_rule(Value x, int axis, Index before, Index after) {
  return resample(x, axis, By, before + x.extent(axis) + after, before);
}

/// Circular padding. The ends are separate slices, so an edge shard need not fetch the whole axis.
Value pad_round(Value x, int axis, Index before, Index after) {
  Values parts = {x};
  if (before > 0)
    parts.insert(parts.begin(), slice(x, axis, {x.extent(axis) - before, x.extent(axis)}));
  if (after > 0) parts.push_back(slice(x, axis, {0, after}));
  return concat(parts, axis);
}

Value padding(LayerScope& layer, const Layer::Padding& config) {
  const std::string mode = or_default(config.mode(), "zero");
  const auto padder = parse_choice<Padder>(mode, "mode of padding",
                                           {{"zero", pad_with_zeros},
                                            {"reflect", pad_by_rule<Rule::reflect>},
                                            {"replicate", pad_by_rule<Rule::replicate>},
                                            {"circular", pad_round}});
  const int axes = check_spatial_axes(layer, 0);
  const Shape before = per_axis(config.before(), axes, "before", 0, true);
  const Shape after = per_axis(config.after(), axes, "after", 0, true);
  Value y = layer.input();
  for (int i = 0; i < axes; ++i) {
    const int axis = first_spatial_axis + i;
    const Index width = std::max(before[i], after[i]);
    const Index most = y.extent(axis) - (mode == "reflect" ? 1 : 0);
    if (width > most && (mode == "reflect" || mode == "circular")) {
      reject("{} padding of {} is too wide for axis {} of {}. Use at most {}.", mode, width, i + 1,
             layer.show_input(), most);
    }
    if (width > 0) y = padder(y, axis, before[i], after[i]);
  }
  return y;
}

}  // namespace

LayerKinds resizing_layers() {
  return {
      {upsample, "enlarges the spatial axes by whole factors, by repetition or linearly",
       Numbers::linear},
      {padding, "extends the spatial axes with zeros, or with entries of the input",
       Numbers::linear},
  };
}

}  // namespace tilewise
