#include <map>

#include "lbann/layers/registry.hpp"
#include "lbann/layers/spatial.hpp"
#include "ops/conv.hpp"
#include "ops/convert.hpp"
#include "ops/pool.hpp"
#include "ops/transpose.hpp"
#include "ops/unpool.hpp"

namespace tilewise {
namespace {

using proto::Layer;

Windows make_windows(const Shape& size, const Shape& stride, const Shape& pad,
                     const Shape& dilation) {
  Windows windows;
  for (int i = 0; i < count_of(size); ++i)
    windows.push_back({size[i], stride[i], pad[i], dilation[i]});
  return windows;
}

void require_fit(LayerScope& layer, const Windows& windows) {
  for (int i = 0; i < count_of(windows); ++i) {
    const Index extent = layer.input().extent(first_spatial_axis + i);
    if (windows[i].output_extent(extent) == 0) {
      reject(
          "its window spans {} entries, which does not fit axis {} of {} with padding {}. "
          "Use padding of at least {}, or a smaller window.",
          windows[i].span(), i + 1, layer.show_input(), windows[i].pad,
          ceil_div(windows[i].span() - extent, 2));
    }
  }
}

/// What convolution and deconvolution have in common.
struct ConvSettings {
  Windows windows;
  Index in_channels;
  Index out_channels;
  Index groups;
  bool has_bias;

  template <class Config>
  ConvSettings(LayerScope& layer, const Config& config)
      : in_channels(layer.input().extent(1)),
        out_channels(config.out_channels()),
        groups(config.has_groups() ? config.groups().value() : 1),
        has_bias(!config.has_has_bias() || config.has_bias().value()) {
    note_idle_fields(config, {"conv_tensor_op_mode"}, layer.notices());
    const int axes = check_spatial_axes(layer, config.num_dims());
    windows = make_windows(per_axis(config.kernel_size(), axes, "kernel_size", 1, false),
                           per_axis(config.stride(), axes, "stride", 1, true),
                           per_axis(config.padding(), axes, "padding", 0, true),
                           per_axis(config.dilation(), axes, "dilation", 1, true));
    if (out_channels < 1) reject("out_channels is {}. Use 1 or more.", out_channels);
    if (groups < 1 || in_channels % groups != 0 || out_channels % groups != 0) {
      reject(
          "'groups' is {}. Use a number that divides both the {} channels of {} and the {} "
          "out_channels.",
          groups, in_channels, layer.show_input(), out_channels);
    }
  }

  Value kernel(LayerScope& layer, Index filters, Index channels) const {
    const Shape shape = joined({filters, channels / groups}, window_sizes(windows));
    const Index taps = is_within_limits(shape) ? entries(window_sizes(windows)) : 0;
    return layer.weights({.suffix = "kernel",
                          .shape = shape,
                          .fans = Fans{in_channels / groups * taps, out_channels / groups * taps}});
  }

  /// Null if `has_bias` is false.
  Value bias(LayerScope& layer) const {
    if (has_bias) return layer.weights({"bias", {out_channels}});
    layer.skip_weights("has_bias is false");
    return Value();
  }
};

Value with_bias(Value y, Value bias) { return bias ? y + per_channel(bias, y) : y; }

/// Samples x positions x channels.
Value by_position(Value x) {
  return transpose(reshape_samples(x, {x.extent(1), x.sample_size() / x.extent(1)}), {0, 2, 1});
}

/// im2col: the input patch of each convolution window, laid out along the channel axis.
Value patches_of(Value x, const Shape& kernel, const ConvSettings& settings) {
  const Index taps = entries(drop_front(kernel));
  const Type table{DType::f64, {settings.groups * taps, taps}};
  const Value picks =
      map("Equal", {map("Mod", {iota(x.graph(), table, 0), static_cast<double>(taps)}),
                    iota(x.graph(), table, 1)});
  return conv(x, reshape(convert(picks, x.dtype()), joined({table.shape[0]}, drop_front(kernel))),
              settings.windows, settings.groups);
}

Value convolution(LayerScope& layer, const Layer::Convolution& config) {
  const ConvSettings settings(layer, config);
  require_fit(layer, settings.windows);
  const Value x = layer.input();
  const Value kernel = settings.kernel(layer, settings.out_channels, settings.in_channels);
  const Value products = conv(x, kernel, settings.windows, settings.groups);
  const Value bias = settings.bias(layer);
  const Value y = with_bias(products, bias);
  layer.note_use({.factor = kernel,
                  .bias = bias,
                  .outputs = settings.out_channels,
                  .groups = settings.groups,
                  .result = y,
                  .inputs = [=] { return by_position(patches_of(x, kernel.shape(), settings)); },
                  .errors = by_position});
  return y;
}

Value deconvolution(LayerScope& layer, const Layer::Deconvolution& config) {
  const ConvSettings settings(layer, config);
  const Value x = layer.input();
  const int axes = count_of(settings.windows);
  const Shape extra = per_axis(config.output_padding(), axes, "output_padding", 0, true);
  Shape shape = {layer.batch, settings.out_channels};
  for (int i = 0; i < axes; ++i) {
    const Window& window = settings.windows[i];
    if (extra[i] >= window.stride) {
      reject("output_padding is {} with stride {}. Keep it below the stride.", extra[i],
             window.stride);
    }
    if (x.extent(first_spatial_axis + i) > max_entries / window.stride) {
      reject("its output passes the limit of 2^48 entries. Use a smaller stride.");
    }
    shape.push_back(window.reach({0, x.extent(first_spatial_axis + i)}).end - window.pad +
                    extra[i]);
    if (shape.back() < 1) {
      reject("padding {} leaves no output along axis {} of {}. Use less padding.", window.pad,
             i + 1, layer.show_input());
    }
  }
  const Value kernel = settings.kernel(layer, settings.in_channels, settings.out_channels);
  const Value products = conv_transpose(x, kernel, shape, settings.windows, settings.groups);
  return with_bias(products, settings.bias(layer));
}

Windows pooling_windows(LayerScope& layer, const Layer::Pooling& config) {
  const bool listed = config.has_vectors();
  note_idle_fields(config,
                   listed ? Names{"pool_dims_i", "pool_strides_i", "pool_pads_i"}
                          : Names{"pool_dims", "pool_strides", "pool_pads"},
                   layer.notices());
  const bool lists_padding = std::ranges::count(config.pool_pads(), 0) < config.pool_pads_size();
  if (layer.is_training && lists_padding != (config.pool_pads_i() != 0) && lists_padding != listed)
    reject("with has_vectors {}, it would have no padding. Set {} instead.", listed,
           listed ? "pool_pads" : "pool_pads_i");
  const int axes = check_spatial_axes(layer, config.num_dims());
  const auto setting = [&](const auto& list, Index single, const std::string& field, Index least) {
    return listed ? per_axis(list, axes, field, least, least == 0)
                  : per_axis(Shape{single}, axes, field + "_i", least, false);
  };
  const Windows windows = make_windows(
      setting(config.pool_dims(), config.pool_dims_i(), "pool_dims", 1),
      setting(config.pool_strides(), config.pool_strides_i(), "pool_strides", 1),
      setting(config.pool_pads(), config.pool_pads_i(), "pool_pads", 0), Shape(axes, 1));
  for (const Window& window : windows) {
    if (window.pad >= window.size) {
      reject("padding {} leaves a window of {} empty. Keep the padding below the window's size.",
             window.pad, window.size);
    }
  }
  return windows;
}

Value pooling(LayerScope& layer, const Layer::Pooling& config) {
  const auto mode = parse_choice<PoolMode>(config.pool_mode(), "pool_mode",
                                           {{"max", PoolMode::max},
                                            {"average", PoolMode::average},
                                            {"average_no_pad", PoolMode::average_inside}});
  if (mode == PoolMode::max && layer.type.is_complex)
    reject("complex numbers have no maximum. Use the pool_mode \"average\", or a real datatype.");
  const Windows windows = pooling_windows(layer, config);
  require_fit(layer, windows);
  return pool(layer.input(), mode, windows);
}

Value unpooling(LayerScope& layer, const Layer::Unpooling& config) {
  check_spatial_axes(layer, config.num_dims());
  if (layer.hint_spec == nullptr || layer.hint_spec->pooling().pool_mode() != "max")
    reject("it needs a max pooling to undo. Name one in hint_layer.");
  if (layer.input().sample_shape() != layer.hint) {
    reject("{} differs in shape from the pooling's output, which is {}. Make them equal.",
           layer.show_input(), format_shape(layer.hint.value_or(Shape())));
  }
  return unpool(layer.input(), layer.hint_inputs[0],
                pooling_windows(layer, layer.hint_spec->pooling()));
}

}  // namespace

LayerKinds window_layers() {
  return {
      {convolution, "cross-correlation with a learned kernel, plus a bias", Numbers::bilinear},
      {deconvolution, "the adjoint of a convolution, plus a bias", Numbers::bilinear},
      {unpooling, "puts each entry where a max pooling found its maximum"},
      {pooling, "maximum or mean of each window", Numbers::linear},
  };
}

}  // namespace tilewise
