#include <limits>

#include "layers/registry.hpp"
#include "ops/contract.hpp"

namespace tilewise {
namespace {

using proto::Layer;

/// Maps all but the first `kept` axes of `x` to `features`. The matrix takes the shape of its axes,
/// so that a split input is never flattened.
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
  const Value y =
      contract(x, axis_range(0, x.rank()), matrix, transposed ? joined(in, out) : joined(out, in),
               joined(axis_range(0, kept), out), named);
  if (!has_bias) return y;
  return y + reshape(layer.weights({"bias_weights", features}), joined(Shape(kept, 1), features));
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

Value matmul(LayerScope& layer, const Layer::MatMul& config) {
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
  return contract(a, labels(row, inner, config.transpose_a()), b,
                  labels(inner, column, config.transpose_b()), labels(row, column, false), named);
}

}  // namespace

LayerKinds linear_layers() {
  return {
      {fully_connected, "a learned matrix times the whole sample, plus a bias"},
      {channelwise_fully_connected, "one learned matrix times each channel, plus a bias"},
      {matmul, "product of two matrices, or of two stacks of them"},
  };
}

}  // namespace tilewise
