#include "model/loss_scale.hpp"

#include <cmath>
#include <limits>

#include "ops/convert.hpp"
#include "ops/map.hpp"
#include "ops/parameter.hpp"

namespace tilewise {

std::optional<LossScale> LossScale::of(const proto::Model& model, const Placement& placement) {
  if (!model.amp().enabled() && placement.storage != DType::f16) return std::nullopt;
  return LossScale(model.amp());
}

LossScale::LossScale(const proto::Model::AutomaticMixedPrecision& config)
    : initial_(or_default(config.init_scale(), 65536)),
      growth_(or_default(config.growth_factor(), 2)),
      backoff_(or_default(config.backoff_factor(), 0.5)),
      interval_(or_default<Index>(config.growth_interval(), 2000)) {
  if (!(initial_ > 0 && std::isfinite(initial_)))
    reject("amp's init_scale is {}. Use a positive number, such as 65536.", initial_);
  if (!(growth_ >= 1)) reject("amp's growth_factor is {}. Use 1 or more.", growth_);
  if (!(0 < backoff_ && backoff_ <= 1))
    reject("amp's backoff_factor is {}. Use a number above 0, up to 1.", backoff_);
  if (interval_ < 1) reject("amp's growth_interval is {}. Use 1 or more steps.", interval_);
}

Value LossScale::factor(Graph& graph) {
  if (factor_) return factor_;
  // It must be in one place in all of a model's graphs, whichever layer asks first.
  const int origin = std::exchange(graph.current_origin, 0);
  factor_ = variable(graph, "amp scale", {DType::f64, {}}, initial_);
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
  const Value grows = map("GreaterEqual", {streak + 1, static_cast<double>(interval_)});
  const Value moved = scale * where(is_good, where(grows, growth_, 1), backoff_);
  // The scale and its reciprocal must both stay floats.
  constexpr double least = std::numeric_limits<float>::min();
  graph.update(scale, map("Clamp", {moved, least, 1 / least}));
  graph.update(streak, where(is_good, where(grows, 0, streak + 1), 0));
}

}  // namespace tilewise
