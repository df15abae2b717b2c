#include <numeric>

#include "layers/registry.hpp"
#include "ops/composite.hpp"

namespace tilewise {
namespace {

using proto::Layer;

Value identity(LayerScope& layer, const Layer::Identity&) { return layer.input(); }
Value split(LayerScope& layer, const Layer::Split&) { return layer.input(); }
Value dummy(LayerScope& layer, const Layer::Dummy&) { return stop_gradient(layer.input()); }

Value stop_gradient_layer(LayerScope& layer, const Layer::StopGradient&) {
  return stop_gradient(layer.input());
}

Value evaluation(LayerScope& layer, const Layer::Evaluation&) {
  if (layer.input().sample_size() != 1) {
    reject("{} has more than one entry. Put a reduction before it.", layer.show_input());
  }
  return layer.input();
}

Value fold(const Values& terms, Value (*combine)(Term, Term)) {
  return std::accumulate(terms.begin() + 1, terms.end(), terms[0], combine);
}

Value sum_layer(LayerScope& layer, const Layer::Sum&) {
  return fold(layer.matching_inputs(), operator+);
}

Value hadamard(LayerScope& layer, const Layer::Hadamard&) {
  return fold(layer.matching_inputs(), operator*);
}

Value weighted_sum(LayerScope& layer, const Layer::WeightedSum& config) {
  Values terms = layer.matching_inputs();
  if (config.scaling_factors_size() != count_of(terms)) {
    reject("it has {} scaling_factors for {} parent(s). Give one for each.",
           config.scaling_factors_size(), terms.size());
  }
  for (int i = 0; i < count_of(terms); ++i) terms[i] = terms[i] * config.scaling_factors(i);
  return fold(terms, operator+);
}

}  // namespace

LayerKinds routing_layers() {
  return {
      {identity, "passes its input on"},
      {split, "passes its whole input to each child"},
      {dummy, "a sink"},
      {stop_gradient_layer, "passes its input on, and no gradient back"},
      {evaluation, "passes on one number per sample"},
      {sum_layer, "entry-wise sum of its inputs"},
      {hadamard, "entry-wise product of its inputs"},
      {weighted_sum, "entry-wise sum of its inputs, each with a factor"},
  };
}

}  // namespace tilewise
