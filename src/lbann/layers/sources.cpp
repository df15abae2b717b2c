#include "lbann/layers/registry.hpp"
#include "ops/convert.hpp"

namespace tilewise {
namespace {

using proto::Layer;

Value input_layer(LayerScope& layer, const Layer::Input& config) {
  layer.require_inputs(0);
  return layer.data(config.data_field());
}

Value constant_layer(LayerScope& layer, const Layer::Constant& config) {
  layer.require_inputs(0);
  return constant(*layer.graph, config.value(),
                  layer.batch_of(layer.output_shape(config.num_neurons(), "num_neurons")));
}

Value weights_layer(LayerScope& layer, const Layer::WeightsLayer& config) {
  layer.require_inputs(0);
  const Shape shape = layer.output_shape(config.dims(), "dims");
  return broadcast(reshape(layer.weights({"weights", shape}), joined({1}, shape)),
                   layer.batch_of(shape).shape);
}

Value mini_batch_index(LayerScope& layer, const Layer::MiniBatchIndex&) {
  layer.require_inputs(0);
  return iota(*layer.graph, layer.batch_of({1}), 0) + convert(layer.first_sample(), layer.dtype);
}

Value mini_batch_size(LayerScope& layer, const Layer::MiniBatchSize&) {
  layer.require_inputs(0);
  return constant(*layer.graph, static_cast<double>(layer.whole_batch), layer.batch_of({1}));
}

}  // namespace

LayerKinds source_layers() {
  return {
      {input_layer, "a field of the data reader"},
      {constant_layer, "one value everywhere"},
      {weights_layer, "learned values, the same for each sample", Numbers::linear_in_weights},
      {mini_batch_index, "the sample's place in its mini-batch"},
      {mini_batch_size, "the number of samples in the mini-batch"},
  };
}

}  // namespace tilewise
