#include <cmath>
#include "lbann/layers/registry.hpp"
#include "ops/contract.hpp"
#include "ops/recurrence.hpp"
#include "ops/slice.hpp"

namespace tilewise {
namespace {

using proto::Layer;

/// The recurrence is unrolled, so each time step of each level adds nodes to the graph.
constexpr Index max_cells = 2048;

Value gated_level(LayerScope& layer, Value x, Value start, Index level) {
  const Index size = start.extent(2);
  proto::Initializer initializer;
  initializer.mutable_uniform_initializer()->set_min(-1 / std::sqrt(size));
  initializer.mutable_uniform_initializer()->set_max(1 / std::sqrt(size));
  const auto learned = [&](std::string_view what, const Shape& shape) {
    return layer.weights({.suffix = fmt::format("{}_l{}", what, level),
                          .shape = shape,
                          .row_axes = count_of(shape) - 1,
                          .initializer = initializer});
  };
  const Value input_matrix = learned("ih_matrix", {3 * size, x.extent(2)});
  const Value hidden_matrix = learned("hh_matrix", {3 * size, size});
  const Value input_bias = learned("ih_bias", {3 * size});
  const Value hidden_bias = learned("hh_bias", {3 * size});

  PerMeshAxis named = batch_axes(x.rank());
  named[filter_axis] = 3;
  const Value driven = contract(x, {0, 1, 2}, input_matrix, {3, 2}, {0, 1, 3}, named) +
                       reshape(input_bias, {1, 1, 3 * size});
  const Recurrence run = gated_recurrence(driven, start, hidden_matrix, hidden_bias);
  const auto note = [&](Value matrix, Value bias, Value inputs, Value result) {
    layer.note_use({.factor = matrix,
                    .bias = bias,
                    .outputs = 3 * size,
                    .result = result,
                    .inputs = [=] { return inputs; },
                    .errors = [](Value dy) { return dy; }});
  };
  note(input_matrix, input_bias, x, driven);
  note(hidden_matrix, hidden_bias, run.earlier_states, run.products);
  return run.states;
}

Value gru(LayerScope& layer, const Layer::GRU& config) {
  auto [x, starts] = layer.inputs<2>();
  layer.require_rank(2, 2, "a sequence of vectors, and a first state for each level");
  const Shape expected = {
      config.has_num_layers() ? static_cast<Index>(config.num_layers().value()) : 1,
      static_cast<Index>(config.hidden_size())};
  if (starts.sample_shape() != expected) {
    reject("{} must be num_layers by hidden_size, which is {}. Correct either.",
           layer.show_input(1), format_shape(expected));
  }
  if (x.extent(1) > max_cells / expected[0]) {
    reject("{} times in {} level(s) pass the limit of {} cells. Use shorter sequences.",
           x.extent(1), expected[0], max_cells);
  }
  for (Index level = 0; level < expected[0]; ++level)
    x = gated_level(layer, x, slice(starts, 1, {level, level + 1}), level);
  return x;
}

}  // namespace

LayerKinds recurrent_layers() {
  return {
      {gru, "gated recurrent units over a sequence"},
  };
}

}  // namespace tilewise
