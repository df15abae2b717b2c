#include <cmath>
#include "lbann/layers/registry.hpp"
#include "ops/composite.hpp"
#include "ops/convert.hpp"
#include "ops/gather.hpp"
#include "ops/slice.hpp"
#include "ops/sort.hpp"

namespace tilewise {
namespace {

using proto::Layer;

Value indices_along(Value line) { return iota(line.graph(), {DType::f64, line.shape()}, 1); }

/// 1 for the entries of each row that exceed the entry at `index`, or equal it and come earlier.
Value beats(Value line, Value index) {
  const Value rival = gather(line, index, 1);
  const Value is_earlier = convert(map("Less", {indices_along(line), index}), line.dtype());
  return where(map("Equal", {line, rival}), is_earlier, map("Greater", {line, rival}));
}

Value sort(LayerScope& layer, const Layer::Sort& config) {
  const Value line = flattened(layer.input());
  return reshape(gather(line, sorting_order(config.descending() ? -line : line), 1),
                 layer.input().shape());
}

Value in_top_k(LayerScope& layer, const Layer::InTopK& config) {
  const Value x = layer.input();
  const Index k = config.k();
  if (k < 0) reject("k is {}. Use 0 or more.", k);
  if (k == 0 || k >= x.sample_size()) return constant(*layer.graph, k == 0 ? 0 : 1, x.type());
  const Value line = flattened(x);
  return stop_gradient(reshape(beats(line, slice(sorting_order(-line), 1, {k, k + 1})), x.shape()));
}

Value top_k_categorical_accuracy(LayerScope& layer, const Layer::TopKCategoricalAccuracy& config) {
  layer.require_inputs(2);
  const Value prediction = flattened(layer.matching_inputs()[0]);
  const Value target = flattened(layer.all_inputs[1]);
  const Value label = argmax(target, {1});
  const Value place = sum(convert(beats(prediction, label), DType::f64), {1});
  const Value score = gather(prediction, label, 1);
  const Value counts = map("Greater", {max(target, {1}), 0}) * map("Equal", {score, score});
  return stop_gradient(convert(map("Less", {place, static_cast<double>(config.k())}), layer.dtype) *
                       counts);
}

Value index_of_greatest(Value x) {
  return reshape_samples(convert(argmax(x, x.feature_axes()), x.dtype()), {1});
}

Value argmax_layer(LayerScope& layer, const Layer::Argmax&) {
  return index_of_greatest(layer.input());
}

Value argmin_layer(LayerScope& layer, const Layer::Argmin&) {
  return index_of_greatest(-layer.input());
}

Value one_hot(LayerScope& layer, const Layer::OneHot& config) {
  if (layer.input().sample_size() != 1)
    reject("{} has more than one entry. Give it one index for each sample.", layer.show_input());
  const Shape shape = layer.output_shape(Shape{config.size()}, "size");
  const Value index = convert(map("Floor", {flattened(layer.input())}), DType::f64);
  const Value hot = map("Equal", {iota(*layer.graph, {DType::f64, {1, entries(shape)}}, 1), index});
  return reshape_samples(convert(hot, layer.dtype), shape);
}

}  // namespace

LayerKinds ranking_layers() {
  return {
      {sort, "the sample's entries in order"},
      {in_top_k, "1 at the k greatest entries"},
      {top_k_categorical_accuracy, "1 if the label is among the k greatest predictions"},
      {argmax_layer, "index of the first greatest entry"},
      {argmin_layer, "index of the first least entry"},
      {one_hot, "1 at the index that the input gives"},
  };
}

}  // namespace tilewise
