#include <cmath>
#include <limits>

#include "lbann/layers/registry.hpp"
#include "ops/reshape.hpp"
#include "ops/softmax.hpp"

namespace tilewise {
namespace {

using proto::Layer;

Value relu(LayerScope& layer, const Layer::Relu&) { return map("Relu", {layer.input()}); }

Value leaky_relu(LayerScope& layer, const Layer::LeakyRelu& config) {
  const Value x = layer.input();
  const double slope = or_default(config.negative_slope(), 0.01);
  return slope > 0 ? map("LeakyRelu", {x, slope}) : where(map("Greater", {x, 0}), x, x * slope);
}

Value prelu(LayerScope& layer, const Layer::Prelu& config) {
  const Value x = layer.input();
  const Value slopes = layer.weights({"slope", {config.per_channel() ? x.extent(1) : 1}, 0.25});
  return map("Prelu", {x, per_channel(slopes, x)});
}

Value elu(LayerScope& layer, const Layer::Elu& config) {
  return map("Elu", {layer.input(), or_default(config.alpha(), 1)});
}

Value softmax_layer(LayerScope& layer, const Layer::Softmax& config) {
  const Value x = layer.input();
  const Axes axes =
      parse_choice<Axes>(or_default(config.softmax_mode(), "instance"), "softmax_mode",
                         {{"instance", x.feature_axes()}, {"channel", {1}}});
  // The floor keeps a cross entropy, and its gradient, finite.
  const double floor = with_type(
      x.dtype(), []<class T>() -> double { return std::sqrt(std::numeric_limits<T>::min()); });
  return softmax(x, axes, floor);
}

Value log_softmax_layer(LayerScope& layer, const Layer::LogSoftmax&) {
  return log_softmax(layer.input(), layer.input().feature_axes());
}

Value channelwise_softmax(LayerScope& layer, const Layer::ChannelwiseSoftmax& config) {
  const int axis = layer.signed_axis(config.dim(), "dim");
  Axes others = layer.input().feature_axes();
  std::erase(others, axis);
  return softmax(layer.input(), config.single_dim_mode() ? Axes{axis} : others);
}

Value dropout(LayerScope& layer, const Layer::Dropout& config) {
  const Value x = layer.input();
  const double keep = config.keep_prob();
  if (!(keep <= 1)) reject("keep_prob is {}. Use a probability, at most 1.", keep);
  if (!layer.is_training || keep < 0 || keep == 1) return x;
  const Value kept = map("Less", {layer.random(x, Variate::uniform), keep});
  return x * (kept * (keep > 0 ? 1 / keep : 0));
}

}  // namespace

LayerKinds activation_layers() {
  return {
      {relu, "max(x, 0)"},
      {leaky_relu, "x, or negative_slope * x below 0"},
      {prelu, "x, or a learned slope times x below 0"},
      {elu, "x, or alpha * (exp(x) - 1) below 0"},
      {softmax_layer, "softmax over the sample, or over channels"},
      {log_softmax_layer, "logarithm of the softmax over the sample"},
      {channelwise_softmax, "softmax along one axis, or over all the others"},
      {dropout, "zeroes entries at random in training, and scales up the rest", Numbers::linear},
  };
}

}  // namespace tilewise
