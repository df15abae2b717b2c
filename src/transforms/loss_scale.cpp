#include "transforms/loss_scale.hpp"

#include <limits>

#include "ops/convert.hpp"
#include "ops/map.hpp"
#include "ops/parameter.hpp"

namespace tilewise {

Value LossScale::factor(Graph& graph) {
  if (factor_) return factor_;
  // It must be in one place in all of a model's graphs, whichever layer asks first.
  const int origin = std::exchange(graph.current_origin, 0);
  factor_ = variable(graph, "amp scale", {DType::f64, {}}, options_.initial);
  graph.current_origin = origin;
  return factor_;
}

void LossScale::guard_updates(Value probe, int first, const std::function<void(int)>& work_on) {
  Graph& graph = probe.graph();
  graph.current_origin = 0;
  const Value is_good = map("IsFinite", {probe});
  const Value is_good_float = convert(is_good, DType::f32);
  for (int i = first; i < count_of(graph.updates); ++i) {
    work_on(i);
    const Value old(graph, graph.updates[i].variable);
    const Value next(graph, graph.updates[i].value);
    graph.updates[i].value =
        where(old.dtype() == DType::f32 ? is_good_float : is_good, next, old).id();
  }
  graph.current_origin = 0;
  const Value scale = factor(graph);
  const Value streak = variable(graph, "amp good steps", scale.type());
  const Value grows = map("GreaterEqual", {streak + 1, static_cast<double>(options_.interval)});
  const Value moved = scale * where(is_good, where(grows, options_.growth, 1), options_.backoff);
  // The scale and its reciprocal must both stay floats.
  constexpr double least = std::numeric_limits<float>::min();
  graph.update(scale, map("Clamp", {moved, least, 1 / least}));
  graph.update(streak, where(is_good, where(grows, 0, streak + 1), 0));
}

}  // namespace tilewise
