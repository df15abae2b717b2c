#include "lbann/layers/registry.hpp"
#include "ops/concat.hpp"
#include "ops/contract.hpp"
#include "ops/convert.hpp"
#include "ops/normalize.hpp"
#include "ops/slice.hpp"

namespace tilewise {
namespace {

using proto::Layer;

constexpr double default_epsilon = 1e-5;

double checked_epsilon(double epsilon) {
  if (!(epsilon >= 0)) reject("epsilon is {}. Use a small positive number, such as 1e-5.", epsilon);
  return epsilon;
}

template <class Config> double epsilon_of(const Config& config) {
  return checked_epsilon(config.has_epsilon() ? config.epsilon().value() : default_epsilon);
}

/// The number of data-parallel shards that pool their statistics. 0 or less means all.
Index statistics_group_size(const Layer::BatchNormalization& config) {
  const std::string& aggregation = config.stats_aggregation();
  if (aggregation.empty()) return config.statistics_group_size();
  if (aggregation == "local") return 1;
  if (aggregation == "global") return 0;
  if (aggregation == "node_local") {
    refuse("stats_aggregation \"node_local\"", "Set statistics_group_size to the ranks per node.");
  }
  reject("'{}' is not a stats_aggregation. Use \"local\" or \"global\".", aggregation);
}

/// One channel's entries over the batch or, with `groups`, over each group of its samples.
Population channel_population(Value x, Value groups) {
  const Axes space = axis_range(2, x.rank());
  const Axes axes = groups ? space : joined({0}, space);
  const Value count = constant_for(x, count_along(x, axes));
  if (!groups) return {axes, count, count};
  const auto pool = [groups](Value sums) {
    const Axes by_sample = axis_range(0, sums.rank());
    const Axes by_group = joined({sums.rank()}, axis_range(1, sums.rank()));
    const Axes members = {0, sums.rank()};
    // Use doubles, which mixed precision does not narrow.
    const Value table = convert(groups, DType::f64);
    const Value totals = contract(table, members, convert(sums, DType::f64), by_sample, by_group);
    return convert(contract(table, members, totals, by_group, by_sample), sums.dtype());
  };
  const Value pooled = pool(broadcast(count, joined({x.extent(0)}, count.sample_shape())));
  return {.axes = axes, .count = pooled, .divisor = pooled, .pool = pool};
}

Value batch_normalization(LayerScope& layer, const Layer::BatchNormalization& config) {
  const Value x = layer.input();
  const double epsilon = checked_epsilon(or_default(config.epsilon(), default_epsilon));
  const Index group_size = statistics_group_size(config);
  const Shape channels = {x.extent(1)};
  const Value scales = layer.weights({"scale", channels, or_default(config.scale_init(), 1)});
  const Value scale = per_channel(scales, x);
  const Value biases = layer.weights({"bias", channels, config.bias_init()});
  const Value bias = per_channel(biases, x);
  const Value running_mean =
      layer.weights({.suffix = "running_mean", .shape = channels, .is_learned = false});
  const Value running_variance = layer.weights(
      {.suffix = "running_variance", .shape = channels, .fill = 1, .is_learned = false});
  if (!layer.is_training) {
    const Value gain = scale * map("Rsqrt", {per_channel(running_variance, x) + epsilon});
    return multiply_add(x - per_channel(running_mean, x), gain, bias);
  }

  Population population =
      channel_population(x, group_size > 0 ? layer.sample_groups(x, group_size) : Value());
  population.epsilon = epsilon;
  if (!config.no_variance_floor()) population.floor = epsilon;
  if (!config.no_bessel_correction()) population.divisor = map("Max", {population.count - 1, 1});
  const auto [y, mean, variance] = normalize(x, population, scale, bias);
  const auto errors = [x, epsilon, centre = mean, spread = variance](Value dy) {
    const Axes space = axis_range(2, x.rank());
    const Value for_scale = sum(dy * (x - centre), space) * map("Rsqrt", {spread + epsilon});
    return reshape_samples(concat({for_scale, sum(dy, space)}, 1), {1, 2 * x.extent(1)});
  };
  layer.note_use({.factor = scales,
                  .bias = biases,
                  .outputs = 2 * x.extent(1),
                  .result = y,
                  .errors = errors});

  // Each sample's statistics have equal weight. Populations of one entry are excluded.
  const Value counts = map("Greater", {population.count, 1});
  const Value rate =
      map("SafeDivide", {counts, sum(counts, {0})}) * (1 - or_default(config.decay(), 0.9));
  const Value kept_variance =
      config.unbiased_running_variance()
          ? variance * (population.divisor / map("Max", {population.count - 1, 1}))
          : variance;
  for (const auto& [running, latest] :
       {std::pair(running_mean, mean), {running_variance, kept_variance}}) {
    const Value change = sum(rate * (latest - per_channel(running, x)), {0});
    layer.update(running, running + reshape(change, channels));
  }
  return y;
}

Value entrywise_batch_normalization(LayerScope& layer,
                                    const Layer::EntrywiseBatchNormalization& config) {
  const Value x = layer.input();
  const double epsilon = checked_epsilon(config.epsilon());
  const Shape shape = x.sample_shape();
  const Value running_mean =
      layer.weights({.suffix = "running_mean", .shape = shape, .is_learned = false});
  const Value running_variance =
      layer.weights({.suffix = "running_variance", .shape = shape, .fill = 1, .is_learned = false});
  const auto for_all = [&](Value running) { return reshape(running, joined({1}, shape)); };
  if (!layer.is_training)
    return (x - for_all(running_mean)) * map("Rsqrt", {for_all(running_variance) + epsilon});
  if (layer.batch == 1) return x * 0;

  Population population = population_along(x, {0}, epsilon);
  population.divisor = static_cast<double>(layer.batch - 1);
  const auto [y, mean, variance] = normalize(x, population);
  for (const auto& [running, latest] :
       {std::pair(running_mean, mean), {running_variance, variance}}) {
    layer.update(running, multiply_add(running, config.decay(),
                                       reshape(latest, shape) * (1 - config.decay())));
  }
  return y;
}

Value local_response_normalization(LayerScope& layer,
                                   const Layer::LocalResponseNormalization& config) {
  const Value x = layer.input();
  const Index width = config.window_width();
  if (width < 1 || width > 1024) reject("window_width is {}. Use 1 to 1024 channels.", width);
  const Index channels = x.extent(1);
  const Index below = std::min((width - 1) / 2, channels - 1);
  const Index reach = below + std::min(width / 2, channels - 1);
  const Value squares = pad(square(x), 1, below, channels + reach);
  Value total = slice(squares, 1, {0, channels});
  for (Index shift = 1; shift <= reach; ++shift)
    total = total + slice(squares, 1, {shift, shift + channels});
  const Value base =
      multiply_add(total, config.lrn_alpha() / static_cast<double>(width), config.lrn_k());
  return x * map("Pow", {base, -config.lrn_beta()});
}

Value layer_norm(LayerScope& layer, const Layer::LayerNorm& config) {
  const Value x = layer.input();
  const int first = layer.signed_axis(config.start_dim(), "start_dim");
  const Shape shape = drop_front(x.shape(), first);
  const auto learned = [&](const char* suffix, double fill) {
    return reshape(layer.weights({suffix, shape, fill}), joined(Shape(first, 1), shape));
  };
  Value y = normalize(x, population_along(x, axis_range(first, x.rank()), epsilon_of(config))).y;
  if (config.scale()) y = y * learned("scale_weights", 1);
  if (config.bias()) y = y + learned("bias_weights", 0);
  return y;
}

/// Normalizes, with a learned scale and bias for each channel where the settings ask for them.
template <class Config>
Value normalize_channels(LayerScope& layer, const Config& config, const Population& population) {
  const Value x = layer.input();
  const auto learned = [&](bool is_wanted, const char* suffix, double fill) {
    return is_wanted ? per_channel(layer.weights({suffix, {x.extent(1)}, fill}), x) : Value();
  };
  const Value scale = learned(config.scale(), "scale", 1);
  return normalize(x, population, scale, learned(config.bias(), "bias", 0)).y;
}

Value instance_norm(LayerScope& layer, const Layer::InstanceNorm& config) {
  const Value x = layer.input();
  return normalize_channels(layer, config,
                            population_along(x, axis_range(2, x.rank()), epsilon_of(config)));
}

Value group_norm(LayerScope& layer, const Layer::GroupNorm& config) {
  const Value x = layer.input();
  const Index groups = config.num_groups();
  if (groups < 1 || x.extent(1) % groups != 0) {
    reject("num_groups is {}. Use a number that divides the {} channels of {}.", groups,
           x.extent(1), layer.show_input());
  }
  return normalize_channels(layer, config, population_of_groups(x, groups, epsilon_of(config)));
}

}  // namespace

LayerKinds normalization_layers() {
  return {
      {batch_normalization, "normalizes each channel over the mini-batch, then scales and shifts"},
      {entrywise_batch_normalization, "normalizes each entry over the mini-batch"},
      {local_response_normalization, "divides by the size of the neighbouring channels"},
      {layer_norm, "normalizes over a sample's last axes"},
      {instance_norm, "normalizes each channel of each sample"},
      {group_norm, "normalizes each group of channels of each sample"},
  };
}

}  // namespace tilewise
