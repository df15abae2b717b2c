#include <cmath>
#include "lbann/layers/registry.hpp"
#include "ops/composite.hpp"
#include "ops/concat.hpp"
#include "ops/convert.hpp"
#include "ops/gather.hpp"
#include "ops/hash.hpp"
#include "ops/scan.hpp"

namespace tilewise {
namespace {

using proto::Layer;

template <class Config> Shape shape_of_source(LayerScope& layer, const Config& config) {
  layer.require_inputs(0);
  return layer.output_shape(config.neuron_dims(), "neuron_dims");
}

Value gaussian(LayerScope& layer, const Layer::Gaussian& config) {
  const Shape shape = shape_of_source(layer, config);
  if (!(config.stdev() >= 0)) reject("stdev is {}. Use a positive one.", config.stdev());
  if (config.training_only() && !layer.is_training)
    return constant(*layer.graph, config.mean(), layer.batch_of(shape));
  const double deviation = config.mean() == 0 ? or_default(config.stdev(), 1) : config.stdev();
  return multiply_add(layer.noise(shape, Variate::normal), deviation, config.mean());
}

Value uniform(LayerScope& layer, const Layer::Uniform& config) {
  const Shape shape = shape_of_source(layer, config);
  const double low = config.min();
  if (!(low <= config.max()))
    reject("it has min {} and max {}. Make min the smaller.", low, config.max());
  const double width = low == 0 ? or_default(config.max(), 1) : config.max() - low;
  if (config.training_only() && !layer.is_training)
    return constant(*layer.graph, low + width / 2, layer.batch_of(shape));
  return multiply_add(layer.noise(shape, Variate::uniform), width, low);
}

Value bernoulli(LayerScope& layer, const Layer::Bernoulli& config) {
  const Shape shape = shape_of_source(layer, config);
  if (!(0 <= config.prob() && config.prob() <= 1))
    reject("prob is {}. Use a probability, from 0 to 1.", config.prob());
  if (!layer.is_training) return constant(*layer.graph, 0, layer.batch_of(shape));
  return map("Less", {layer.noise(shape, Variate::uniform), config.prob()});
}

Value selu_dropout(LayerScope& layer, const Layer::SeluDropout& config) {
  const Value x = layer.input();
  const double keep = config.keep_prob();
  if (keep == 0 || !(keep <= 1))
    reject("keep_prob is {}. Use a probability above 0, or a negative number to turn it off.",
           keep);
  if (!layer.is_training || keep < 0) return x;
  const double limit = -or_default(config.alpha(), 1.6732632423543772) *
                       or_default(config.scale(), 1.0507009873554805);
  const double gain = 1 / std::sqrt(keep + limit * limit * keep * (1 - keep));
  const Value kept = map("Less", {layer.random(x, Variate::uniform), keep});
  return multiply_add(where(kept, x, limit), gain, -gain * limit * (1 - keep));
}

/// Samples x `count` indices, as doubles: sampled in training, and otherwise the argmax.
Value draw_indices(LayerScope& layer, Index count) {
  const Value chances = convert(flattened(layer.input()), DType::f64);
  if (!layer.is_training) return broadcast(argmax(chances, {1}), {layer.batch, count});
  const Value bounds = reshape_samples(cumsum(chances, 1), {1, chances.extent(1)});
  const Value draws = convert(layer.noise({count, 1}, Variate::uniform), DType::f64);
  const Value passed = sum(map("LessEqual", {bounds, draws}), {2});
  return reshape_samples(map("Min", {passed, static_cast<double>(chances.extent(1) - 1)}), {count});
}

Value categorical_random(LayerScope& layer, const Layer::CategoricalRandom&) {
  const Value x = layer.input();
  const Value hot = map(
      "Equal", {iota(*layer.graph, {DType::f64, {1, x.sample_size()}}, 1), draw_indices(layer, 1)});
  return stop_gradient(reshape(convert(hot, layer.dtype), x.shape()));
}

Value discrete_random(LayerScope& layer, const Layer::DiscreteRandom& config) {
  if (layer.input().sample_size() != config.values_size()) {
    reject("it has {} values, but {} must have one probability for each.", config.values_size(),
           layer.show_input());
  }
  const Shape shape = layer.output_shape(config.dims(), "dims");
  Values values;
  for (const double value : config.values())
    values.push_back(constant(*layer.graph, value, {layer.dtype, {1, 1}}));
  return reshape_samples(gather(concat(values, 1), draw_indices(layer, entries(shape)), 1), shape);
}

Value uniform_hash(LayerScope& layer, const Layer::UniformHash&) { return hash(layer.input()); }

}  // namespace

LayerKinds chance_layers() {
  return {
      {gaussian, "normal random numbers"},
      {uniform, "uniform random numbers"},
      {bernoulli, "1 or 0 at random in training"},
      {selu_dropout, "dropout that keeps the mean and variance after a SELU"},
      {categorical_random, "a one-hot draw from the input's probabilities"},
      {discrete_random, "draws from a list of values"},
      {uniform_hash, "a fixed number from 0 to 1 for each value"},
  };
}

}  // namespace tilewise
