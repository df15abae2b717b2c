// An operator and a layer of one's own. docs/guides/extending.md says how to build and use them.

#include <layers/extension.hpp>

using namespace tilewise;

namespace {

/// x + sin(a x)^2 / a.
Value snake(const Values& inputs, const UserSettings& settings) {
  const double a = settings.at("frequency");
  if (a == 0) reject("frequency is 0. Use another number, such as 1.");
  return inputs[0] + square(map("Sin", {a * inputs[0]})) / a;
}

Values snake_gradient(const Backward& node, const UserSettings& settings) {
  return {node.dy * (1 + map("Sin", {2 * settings.at("frequency") * node.operands[0]}))};
}

/// Scales each channel by a learned function of its mean.
Value channel_gate(LayerScope& layer, const UserSettings& settings) {
  const Value x = layer.input();
  const Value gain = layer.weights({.suffix = "gain", .shape = {x.extent(1)}, .fill = 1});
  const Value level = mean(x, axis_range(2, x.rank()));
  return x * map("Sigmoid", {level * per_channel(gain, x) + settings.at("offset")});
}

}  // namespace

TILEWISE_EXTENSION(extension) {
  extension.operators.push_back({.name = "snake",
                                 .summary = "a periodic activation",
                                 .defaults = {{"frequency", 1}},
                                 .value = snake,
                                 .gradient = snake_gradient});
  extension.layers.push_back({.name = "channel_gate",
                              .summary = "scales each channel by a function of its mean",
                              .defaults = {{"offset", 0}},
                              .define = channel_gate});
}
