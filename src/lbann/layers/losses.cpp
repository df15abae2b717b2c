#include "base/labels.hpp"
#include "lbann/layers/registry.hpp"
#include "ops/composite.hpp"
#include "ops/convert.hpp"
#include "ops/slice.hpp"
#include "ops/softmax.hpp"

namespace tilewise {
namespace {

using proto::Layer;

/// The prediction and the target.
std::array<Value, 2> compared(LayerScope& layer) {
  layer.require_inputs(2);
  return {layer.matching_inputs()[0], layer.all_inputs[1]};
}

/// The prediction and the target. With `use_labels`, the target holds a class number per position
/// and is one-hot encoded inside the fused kernel that reads it.
std::array<Value, 2> classified(LayerScope& layer, bool use_labels) {
  if (!use_labels) return compared(layer);
  const auto [prediction, labels] = layer.inputs<2>();
  const Shape expected = joined({1}, drop_front(prediction.sample_shape()));
  if (labels.sample_shape() != expected) {
    reject(
        "with use_labels, {} must have one class number for each position of {}. Give it the "
        "shape {}.",
        layer.show_input(1), layer.show_input(0), format_shape(expected));
  }
  const Value truncated = labels - map("Mod", {labels, 1});
  return {prediction, map("Equal", {iota(*layer.graph, prediction.type(), 1), truncated})};
}

Value cross_entropy(LayerScope& layer, const Layer::CrossEntropy& config) {
  const auto [prediction, target] = classified(layer, config.use_labels());
  const Value total =
      sample_sum(config.from_logits() ? where(target, -target * log_softmax(prediction, {1}), 0)
                                      : map("CrossEntropy", {prediction, target}));
  if (!config.mean()) return total;
  if (config.use_labels()) return map("SafeDivide", {total, sample_sum(target)});
  return total / count_along(target, axis_range(2, target.rank()));
}

/// The mask for the target from `classified`: 1 where it is scored, 0 where it is ignored.
Value counted(LayerScope& layer, bool use_labels) {
  const Value given = layer.all_inputs[1];
  if (!use_labels) return map("NotEqual", {given, ignored_label});
  const auto classes = static_cast<double>(layer.all_inputs[0].extent(1));
  return map("Greater", {given, -1}) * map("Less", {given, classes});
}

Interval scored_classes(LayerScope& layer, bool skip_background) {
  const Interval classes{skip_background ? 1 : 0, layer.all_inputs[0].extent(1)};
  if (classes.empty()) {
    reject("skip_background leaves no class of {}. Remove it, or predict the background too.",
           layer.show_input());
  }
  return classes;
}

Value dice_loss(LayerScope& layer, const Layer::DiceLoss& config) {
  const auto [prediction, target] = classified(layer, config.use_labels());
  layer.require_rank(2, std::numeric_limits<int>::max(), "classes and at least one more axis");
  const double smooth = config.has_smooth() ? config.smooth().value() : 1e-5;
  if (!(smooth >= 0)) reject("smooth is {}. Use a small positive number, such as 1e-5.", smooth);
  const Interval classes = scored_classes(layer, config.skip_background());
  const Value counts = counted(layer, config.use_labels());
  const auto total = [counts](Value x) { return sum(x * counts, axis_range(2, x.rank())); };
  const Value overlap = total(prediction * target);
  const Value sizes =
      total(config.squared() ? square(prediction) + square(target) : prediction + target);
  const Value dice = map("SafeDivide", {2 * overlap + smooth, sizes + smooth});
  return 1 - sample_mean(slice(dice, 1, classes));
}

Value dice_score(LayerScope& layer, const Layer::DiceScore& config) {
  const auto [prediction, target] = classified(layer, config.use_labels());
  if (prediction.extent(1) < 2) {
    reject("{} has one channel, which is always the greatest. Give the background a channel too.",
           layer.show_input());
  }
  const Interval classes = scored_classes(layer, config.skip_background());
  const auto winners = [](Value x) {
    return map("Equal", {iota(x.graph(), x.type(), 1), convert(argmax(x, {1}), x.dtype())});
  };
  const Value found = winners(prediction);
  const Value wanted = config.use_labels() ? target : winners(target);
  const Value counts = -max(-counted(layer, config.use_labels()), {1});
  const auto total = [&](Value x) {
    return slice(sum(x * counts, axis_range(2, x.rank())), 1, classes);
  };
  const Value sizes = total(found + wanted);
  const Value present = sample_sum(map("Greater", {sizes, 0}));
  const Value scores = sample_sum(map("SafeDivide", {2 * total(found * wanted), sizes}));
  return stop_gradient(where(present, map("SafeDivide", {scores, present}), 1));
}

/// The prediction minus the target.
Complex miss_of(LayerScope& layer) {
  compared(layer);
  const std::vector<Complex> both = layer.complex_inputs();
  return both[0] - both[1];
}

Complex only_input(LayerScope& layer) {
  layer.require_inputs(1);
  return layer.complex_inputs()[0];
}

Value mean_squared_error(LayerScope& layer, const Layer::MeanSquaredError&) {
  const Complex miss = miss_of(layer);
  // A single operator avoids saving the difference for the backward pass.
  return sample_mean(miss.im
                         ? squared_magnitude(miss)
                         : map("SquaredDifference", {layer.all_inputs[0], layer.all_inputs[1]}));
}

Value mean_absolute_error(LayerScope& layer, const Layer::MeanAbsoluteError&) {
  return sample_mean(magnitude(miss_of(layer)));
}

Value l2_norm2(LayerScope& layer, const Layer::L2Norm2&) {
  return sample_sum(squared_magnitude(only_input(layer)));
}

Value l1_norm(LayerScope& layer, const Layer::L1Norm&) {
  return sample_sum(magnitude(only_input(layer)));
}

Value categorical_accuracy(LayerScope& layer, const Layer::CategoricalAccuracy&) {
  const auto [prediction, target] = compared(layer);
  const Axes axes = target.feature_axes();
  const Value predicted = argmax(prediction, axes);
  const Value agrees = map("Equal", {predicted, argmax(target, axes)});
  return reshape_samples(convert(agrees, layer.dtype), {1});
}

Value reduction(LayerScope& layer, const Layer::Reduction& config) {
  const std::string mode = or_default(config.mode(), "sum");
  if (mode != "sum" && mode != "mean" && mode != "average") {
    reject("'{}' is not a mode of reduction. Use \"sum\" or \"mean\".", mode);
  }
  return mode == "sum" ? sample_sum(layer.input()) : sample_mean(layer.input());
}

Value channelwise_mean(LayerScope& layer, const Layer::ChannelwiseMean&) {
  const Value x = layer.input();
  return reshape_samples(mean(x, axis_range(2, x.rank())), {x.extent(1)});
}

}  // namespace

LayerKinds loss_layers() {
  return {
      {cross_entropy, "-sum(target * log(probability))"},
      {dice_loss, "1 minus the mean over classes of the Dice overlap"},
      {dice_score, "the mean over classes of the Dice overlap of the greatest channels"},
      {mean_squared_error, "mean((prediction - target)^2)", Numbers::complex},
      {mean_absolute_error, "mean(abs(prediction - target))", Numbers::complex},
      {l2_norm2, "sum(x^2)", Numbers::complex},
      {l1_norm, "sum(abs(x))", Numbers::complex},
      {categorical_accuracy, "1 if both inputs are greatest at the same entry"},
      {reduction, "sum or mean of the sample", Numbers::linear},
      {channelwise_mean, "mean of each channel", Numbers::linear},
  };
}

}  // namespace tilewise
