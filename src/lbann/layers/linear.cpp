#include <limits>

#include "lbann/layers/registry.hpp"
#include "ops/contract.hpp"
#include "ops/slice.hpp"

namespace tilewise {
namespace {

using proto::Layer;

/// Maps all but the first `kept` axes of `x` to `features`. The weights keep the shape of those
/// axes, so that a sharded input is never flattened.
Value affine(LayerScope& layer, Value x, int kept, const Shape& features, bool transposed,
             bool has_bias) {
  const Shape read = drop_front(x.shape(), kept);
  const Fans fans{entries(read), entries(features)};
  const Value matrix =
      layer.weights({.suffix = "linearity_weights",
                     .shape = transposed ? joined(read, features) : joined(features, read),
                     .fans = fans,
                     .row_axes = count_of(transposed ? read : features)});
  const Axes in = axis_range(kept, x.rank());
  const Axes out = axis_range(x.rank(), x.rank() + count_of(features));
  PerMeshAxis named = batch_axes(x.rank());
  named[filter_axis] =
      std::ranges::max(out, {}, [&](int label) { return features[label - x.rank()] > 1; });
  Value y =
      contract(x, axis_range(0, x.rank()), matrix, transposed ? joined(in, out) : joined(out, in),
               joined(axis_range(0, kept), out), named);
  const Value bias = has_bias ? layer.weights({"bias_weights", features}) : Value();
  if (has_bias) y = y + reshape(bias, joined(Shape(kept, 1), features));
  const Index positions = x.sample_size() / fans.in;
  layer.note_use({.factor = matrix,
                  .bias = bias,
                  .outputs = fans.out,
                  .is_transposed = transposed,
                  .result = y,
                  .inputs = [=] { return reshape_samples(x, {positions, fans.in}); },
                  .errors = [=](Value dy) { return reshape_samples(dy, {positions, fans.out}); }});
  return y;
}

Value fully_connected(LayerScope& layer, const Layer::FullyConnected& config) {
  const Value y = affine(layer, layer.input(), 1,
                         layer.output_shape(Shape{config.num_neurons()}, "num_neurons"),
                         config.transpose(), config.has_bias());
  if (!config.has_bias()) layer.skip_weights("has_bias is false");
  return y;
}

Value channelwise_fully_connected(LayerScope& layer,
                                  const Layer::ChannelwiseFullyConnected& config) {
  layer.require_rank(2, std::numeric_limits<int>::max(), "channels and at least one more axis");
  Shape features = config.output_channel_dims().empty() && !layer.hint
                       ? Shape{1}
                       : layer.output_shape(config.output_channel_dims(), "output_channel_dims");
  if (layer.hint) features = features.size() > 1 ? drop_front(features) : Shape{1};
  return affine(layer, layer.input(), 2, features, config.transpose().value(),
                !config.has_bias() || config.bias().value());
}

/// Scales and shifts by the two columns of a matrix, whose rows have the given shape.
Value scale_and_shift(LayerScope& layer, const Shape& rows) {
  const Value x = layer.input();
  proto::Initializer start;
  for (const double value : {1, 0}) start.mutable_columns_initializer()->add_values(value);
  const WeightsSlot slot{
      .suffix = "weights", .shape = joined({2}, rows), .is_by_columns = true, .initializer = start};
  const Value columns =
      reshape(layer.weights(slot), joined(slot.shape, Shape(x.rank() - count_of(slot.shape), 1)));
  return multiply_add(x, slice(columns, 0, {0, 1}), slice(columns, 0, {1, 2}));
}

Value channelwise_scale_bias(LayerScope& layer, const Layer::ChannelwiseScaleBias&) {
  return scale_and_shift(layer, {layer.input().extent(1)});
}

Value entrywise_scale_bias(LayerScope& layer, const Layer::EntrywiseScaleBias&) {
  return scale_and_shift(layer, layer.input().sample_shape());
}

template <class Config>
Complex matrix_product(LayerScope& layer, const Config& config, std::array<bool, 2> conjugates) {
  const auto [a, b] = layer.inputs<2>();
  layer.require_rank(2, 3, "matrices or stacks of matrices");
  const int row = a.rank() - 2;
  const int column = row + 1;
  const int inner = row + 2;
  if (a.rank() != b.rank() || a.extent(row - 1) != b.extent(row - 1)) {
    reject(
        "{} and {} have unequal batches of matrices. Give both the same leading extent; "
        "tessellate can repeat one.",
        layer.show_input(0), layer.show_input(1));
  }
  const Index a_columns = a.extent(config.transpose_a() ? row : column);
  const Index b_rows = b.extent(config.transpose_b() ? column : row);
  if (a_columns != b_rows) {
    reject(
        "{} gives {} columns, but {} gives {} rows. Check the shapes, transpose_a and transpose_b.",
        layer.show_input(0), a_columns, layer.show_input(1), b_rows);
  }
  const auto labels = [&](int first, int second, bool swapped) {
    return joined(axis_range(0, row), swapped ? Axes{second, first} : Axes{first, second});
  };
  std::optional<PerMeshAxis> named;
  if (layer.cuts_contraction) named.emplace(batch_axes(a.rank()))[filter_axis] = inner;
  std::vector<Complex> factors = layer.complex_inputs();
  for (const int i : {0, 1}) factors[i] = conjugates[i] ? conjugate(factors[i]) : factors[i];
  return multiply(factors[0], factors[1], [&](Value left, Value right) {
    return contract(left, labels(row, inner, config.transpose_a()), right,
                    labels(inner, column, config.transpose_b()), labels(row, column, false), named);
  });
}

Complex matmul(LayerScope& layer, const Layer::MatMul& config) {
  return matrix_product(layer, config, {});
}

Complex complex_matmul(LayerScope& layer, const Layer::ComplexMatMul& config) {
  return matrix_product(layer, config, {config.conjugate_a(), config.conjugate_b()});
}

}  // namespace

LayerKinds linear_layers() {
  return {
      {fully_connected, "a learned matrix times the whole sample, plus a bias", Numbers::bilinear},
      {channelwise_fully_connected, "one learned matrix times each channel, plus a bias",
       Numbers::bilinear},
      {channelwise_scale_bias, "a learned scale and bias for each channel"},
      {entrywise_scale_bias, "a learned scale and bias for each entry"},
      {complex_matmul, "product of two complex matrices, or of two stacks of them",
       Numbers::always_complex},
      {matmul, "product of two matrices, or of two stacks of them", Numbers::complex},
  };
}

}  // namespace tilewise
