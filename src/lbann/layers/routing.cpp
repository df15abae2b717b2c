#include <numeric>

#include "lbann/layers/registry.hpp"
#include "ops/composite.hpp"
#include "ops/slice.hpp"

namespace tilewise {
namespace {

using proto::Layer;

Value identity(LayerScope& layer, const Layer::Identity&) { return layer.input(); }
Value split(LayerScope& layer, const Layer::Split&) { return layer.input(); }
Value dummy(LayerScope& layer, const Layer::Dummy&) { return stop_gradient(layer.input()); }

Value stop_gradient_layer(LayerScope& layer, const Layer::StopGradient&) {
  return stop_gradient(layer.input());
}

Value identity_zero(LayerScope& layer, const Layer::IdentityZero&) {
  return layer.is_frozen ? constant(*layer.graph, 0, layer.input().type()) : layer.input();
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

Value cross_grid_sum(LayerScope& layer, const Layer::Cross_Grid_Sum&) {
  return fold(layer.matching_inputs(), operator+);
}

Values cross_grid_sum_slice(LayerScope& layer, const Layer::Cross_Grid_Sum_Slice&) {
  const Value total = fold(layer.matching_inputs(), operator+);
  const int axis = total.rank() - 1;
  const int parts = count_of(layer.all_inputs);
  if (layer.children != parts || total.extent(axis) % parts != 0) {
    reject(
        "it has {} parent(s) and {} child(ren), and the last axis of {} has {} entries. Give it a "
        "child for each parent, and a last axis that they share equally.",
        parts, layer.children, layer.show_input(), total.extent(axis));
  }
  // Sub-grid i gets part i. Without one child per sub-grid, children take the parts in order.
  const std::vector<int> in_order = axis_range(1, parts + 1);
  Values pieces;
  for (const int grid :
       std::ranges::is_permutation(layer.child_grids, in_order) ? layer.child_grids : in_order) {
    pieces.push_back(slice(total, axis, even_piece(total.extent(axis), parts, grid - 1)));
  }
  return pieces;
}

Complex hadamard(LayerScope& layer, const Layer::Hadamard&) {
  layer.matching_inputs();
  const std::vector<Complex> factors = layer.complex_inputs();
  return std::accumulate(factors.begin() + 1, factors.end(), factors[0], std::multiplies());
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
      {identity, "passes its input on", Numbers::linear},
      {split, "passes its whole input to each child", Numbers::linear},
      {dummy, "a sink", Numbers::linear},
      {stop_gradient_layer, "passes its input on, and no gradient back", Numbers::linear},
      {identity_zero, "passes its input on, or zeros while it is frozen", Numbers::linear},
      {evaluation, "passes on one number per sample"},
      {sum_layer, "entry-wise sum of its inputs", Numbers::linear},
      {cross_grid_sum, "the sum of the sub-grids' values, for each of them", Numbers::linear},
      {cross_grid_sum_slice, "the sum of the sub-grids' values, cut into a part for each",
       Numbers::linear},
      {hadamard, "entry-wise product of its inputs", Numbers::complex},
      {weighted_sum, "entry-wise sum of its inputs, each with a factor", Numbers::linear},
  };
}

}  // namespace tilewise
