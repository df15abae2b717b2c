#include <cmath>
#include "lbann/layers/registry.hpp"
#include "ops/composite.hpp"
#include "ops/convert.hpp"
#include "ops/gather.hpp"
#include "ops/slice.hpp"

namespace tilewise {
namespace {

using proto::Layer;

/// The axis of a gather or scatter, and its indices in the shape that broadcasts along the others.
template <class Config> std::pair<int, Value> indices_of(LayerScope& layer, const Config& config) {
  const auto [values, indices] = layer.inputs<2>();
  if (indices.sample_size() != indices.extent(1))
    reject("{} is not a list of indices. Reshape it to one axis.", layer.show_input(1));
  if (values.rank() > 2 && !config.has_axis())
    reject("{} has several axes. Name one, as in axis {{ value: 0 }}.", layer.show_input());
  // A checkpoint may name an axis past a vector's or matrix's last. Inference then uses the last.
  const auto named =
      static_cast<Index>(std::min<std::uint64_t>(config.axis().value(), max_entries));
  const int axis =
      layer.axis(values.rank() > 3 ? named : std::min<Index>(named, values.rank() - 2), "axis");
  if (layer.is_training) layer.axis(named, "axis");
  Shape shape(values.rank(), 1);
  shape[0] = layer.batch;
  shape[axis] = indices.sample_size();
  return {axis, reshape(indices, shape)};
}

Value gather_layer(LayerScope& layer, const Layer::Gather& config) {
  const auto [axis, indices] = indices_of(layer, config);
  return gather(layer.all_inputs[0], indices, axis);
}

Value scatter_layer(LayerScope& layer, const Layer::Scatter& config) {
  const auto [axis, indices] = indices_of(layer, config);
  const Value values = layer.all_inputs[0];
  const Shape shape = layer.batch_of(layer.output_shape(config.dims(), "dims")).shape;
  if (indices.extent(axis) != values.extent(axis)) {
    reject("{} must have an index for each place along axis {} of {}.", layer.show_input(1),
           axis - 1, layer.show_input());
  }
  const auto agrees = [&, along = axis](int other) {
    return other == along || shape[other] == values.extent(other);
  };
  if (count_of(shape) != values.rank() || !std::ranges::all_of(values.feature_axes(), agrees)) {
    reject("the output shape {} may differ from {} along axis {} only. Correct 'dims'.",
           format_shape(drop_front(shape)), layer.show_input(), axis - 1);
  }
  return scatter(values, indices, axis, shape);
}

Value crop(LayerScope& layer, const Layer::Crop& config) {
  const auto [x, positions] = layer.inputs<2>();
  const Type result = layer.batch_of(layer.output_shape(config.dims(), "dims"));
  if (!std::ranges::equal(result.shape, x.shape(), std::less_equal())) {
    reject("the shape {} does not fit into {}. Correct 'dims'.",
           format_shape(drop_front(result.shape)), layer.show_input());
  }
  if (positions.sample_size() != x.rank() - 1) {
    reject("{} must have a position for each axis of {}.", layer.show_input(1), layer.show_input());
  }
  const Value shares = convert(
      reshape_samples(positions, joined({x.rank() - 1}, Shape(x.rank() - 2, 1))), DType::f64);
  Value y = x;
  for (const int axis : x.feature_axes()) {
    const auto slack = static_cast<double>(x.extent(axis) - result.shape[axis]);
    if (slack == 0) continue;
    const Value start =
        map("Min", {map("Floor", {slice(shares, 1, {axis - 1, axis}) * (slack + 1)}), slack});
    y = gather(y, start + iota(*layer.graph, {DType::f64, result.shape}, axis), axis);
  }
  const Value strays =
      sum(1 - map("GreaterEqual", {shares, 0}) * map("LessEqual", {shares, 1}), {1});
  return where(convert(strays, layer.dtype), NAN, y);
}

/// Each embedding vector is contiguous in memory, so the slot is column-major.
template <class Config> WeightsSlot table_slot(const Config& config) {
  if (config.num_embeddings() < 1 || config.embedding_dim() < 1) {
    reject("it has {} vectors of {} entries. Set num_embeddings and embedding_dim to 1 or more.",
           config.num_embeddings(), config.embedding_dim());
  }
  proto::Initializer start;
  start.mutable_normal_initializer()->set_standard_deviation(1);
  return {.suffix = "weights",
          .shape = {config.num_embeddings(), config.embedding_dim()},
          .is_by_columns = true,
          .initializer = start};
}

Value look_up(LayerScope& layer, const WeightsSlot& slot, Gather::Rows rows) {
  const Value x = layer.input();
  const Value indices = reshape_samples(x, {x.sample_size(), 1});
  const Value table = reshape(layer.weights(slot), joined({1}, slot.shape));
  Value y = gather(table, indices, 1, rows);
  if (slot.zero_column) {
    const Value is_padding =
        map("Equal", {map("Floor", {indices}), static_cast<double>(*slot.zero_column)});
    y = with_gradient(y, {table}, [=](Value dy) {
      return Values{scatter(dy, where(is_padding, -1, indices), 1, table.shape())};
    });
  }
  return reshape(y, joined(x.shape(), {slot.shape[1]}));
}

Value embedding(LayerScope& layer, const Layer::Embedding& config) {
  WeightsSlot slot = table_slot(config);
  const Index padding = config.padding_idx().value();
  if (config.has_padding_idx() && 0 <= padding && padding < config.num_embeddings())
    slot.zero_column = padding;
  return look_up(layer, slot, Gather::Rows::anywhere);
}

Value dist_embedding(LayerScope& layer, const Layer::DistEmbedding& config) {
  note_idle_fields(config, {"barrier_in_forward_prop"}, layer.notices());
  WeightsSlot slot = table_slot(config);
  if (config.sparse_sgd()) {
    slot.sparse_rate = config.learning_rate();
  } else {
    note_idle_fields(config, {"learning_rate"}, layer.notices());
  }
  return look_up(layer, slot, Gather::Rows::spread);
}

}  // namespace

LayerKinds indexing_layers() {
  return {
      {gather_layer, "picks entries by their indices", Numbers::linear_in_first},
      {scatter_layer, "adds entries at their indices", Numbers::linear_in_first},
      {crop, "a block of the input, at a position for each sample", Numbers::linear_in_first},
      {embedding, "a learned vector for each index", Numbers::linear_in_weights},
      {dist_embedding, "a learned vector for each index, from a table that ranks share out",
       Numbers::linear_in_weights},
  };
}

}  // namespace tilewise
