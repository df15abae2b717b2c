#include "lbann/layers/registry.hpp"
#include "ops/composite.hpp"

namespace tilewise {
namespace {

using proto::Layer;

Value joint_spread(LayerScope& layer, Value x, Value y, bool is_biased) {
  const Index divisor = x.sample_size() - (is_biased ? 0 : 1);
  if (divisor == 0)
    reject("an unbiased estimate needs 2 or more entries, but {} has 1. Set 'biased'.",
           layer.show_input());
  // Center first: E[xy] - E[x]E[y] loses digits when the means are large.
  const Value first = x - mean(x, x.feature_axes());
  const Value products = x.id() == y.id() ? square(first) : first * (y - mean(y, y.feature_axes()));
  return sample_sum(products) / static_cast<double>(divisor);
}

Value variance(LayerScope& layer, const Layer::Variance& config) {
  const Value x = layer.input();
  return joint_spread(layer, x, x, config.biased());
}

Value covariance(LayerScope& layer, const Layer::Covariance& config) {
  layer.require_inputs(2);
  const Values& both = layer.matching_inputs();
  return joint_spread(layer, both[0], both[1], config.biased());
}

Value minimum(Value x, const Axes& axes) { return -max(-x, axes); }

Value product_along(Value x, const Axes& axes) {
  for (const int axis : axes) x = product(x, axis);
  return x;
}

Value multidim_reduction(LayerScope& layer, const Layer::MultiDimReduction& config) {
  const Value x = layer.input();
  using Reducer = Value (*)(Value, const Axes&);
  const auto reduce = parse_choice<Reducer>(or_default(config.mode(), "sum"), "mode of reduction",
                                            {{"sum", sum},
                                             {"add", sum},
                                             {"product", product_along},
                                             {"mul", product_along},
                                             {"max", max},
                                             {"maximum", max},
                                             {"min", minimum},
                                             {"minimum", minimum}});
  if (layer.type.is_complex && reduce != Reducer(sum))
    reject("complex numbers take the mode \"sum\" only.");
  Axes reduced;
  Axes kept = x.feature_axes();
  for (const Index setting : config.axes()) {
    reduced.push_back(layer.axis(setting, "axes"));
    if (std::erase(kept, reduced.back()) == 0)
      reject("'axes' lists {} twice. List each once.", setting);
  }
  if (kept.empty())
    reject("it would remove every axis of {}. Use a reduction layer for that.", layer.show_input());
  return reshape_samples(reduce(x, reduced), select(x.shape(), kept));
}

Value batchwise_reduce_sum(LayerScope& layer, const Layer::BatchwiseReduceSum&) {
  const Value x = layer.input();
  return broadcast(sum(x, {0}), x.shape());
}

Value rowwise_weights_norms(LayerScope& layer, const Layer::RowwiseWeightsNorms&) {
  layer.require_inputs(0);
  const Value matrix = layer.shaped_weights();
  const Value lengths = map("Sqrt", {sum(square(matrix), {matrix.rank() - 1})});
  const Value norms = with_gradient(lengths, {matrix}, [=](Value dy) {
    return Values{matrix * map("SafeDivide", {dy, lengths})};
  });
  const Shape rows(matrix.shape().begin(), matrix.shape().end() - 1);
  return broadcast(reshape(norms, joined({1}, rows)), layer.batch_of(rows).shape);
}

}  // namespace

LayerKinds statistics_layers() {
  return {
      {variance, "variance of the sample's entries"},
      {covariance, "covariance of two inputs' entries"},
      {multidim_reduction, "sum, product, maximum or minimum along some axes", Numbers::linear},
      {batchwise_reduce_sum, "the sum over the mini-batch, for each sample", Numbers::linear},
      {rowwise_weights_norms, "length of each row of another layer's matrix"},
  };
}

}  // namespace tilewise
