#include "lbann/model/gradient_callbacks.hpp"

#include "base/text.hpp"
#include "ops/convert.hpp"
#include "ops/map.hpp"
#include "ops/reduce.hpp"

namespace tilewise {
namespace {

/// The places, among the trained weights, of those that a list names. An empty one names all.
std::vector<int> chosen_by(const std::string& list, const WeightsTable& table) {
  const std::vector<const Weights*> trained = table.trained();
  std::vector<int> places;
  for (const Weights* weights : table.with_rates(list))
    places.push_back(static_cast<int>(std::ranges::find(trained, weights) - trained.begin()));
  return places;
}

void clip(const proto::Callback::CallbackClipGradientNorm& config, const WeightsTable& table,
          Values& gradients, const std::function<void(int)>& work_on) {
  const double limit = config.value();
  if (!(limit >= 0)) reject("value is {}. Use the greatest norm that gradients may have.", limit);
  std::map<int, Value> squares;
  Value all_squares;
  for (const int i : chosen_by(config.weights(), table)) {
    work_on(i);
    squares[i] = total_of(square(gradients[i]));
    all_squares = all_squares ? all_squares + squares[i] : squares[i];
  }
  for (const auto& [i, own_squares] : squares) {
    work_on(i);
    const Value norm = map("Sqrt", {config.global_norm() ? all_squares : own_squares});
    const Value factor = where(map("Greater", {norm, limit}), limit / norm, 1);
    gradients[i] = gradients[i] * convert(factor, gradients[i].dtype());
  }
}

}  // namespace

Values run_gradient_callbacks(const Experiment& experiment, const WeightsTable& table,
                              const Values& weights, Values& gradients,
                              const std::function<void(int)>& work_on) {
  Values rate_factors(gradients.size());
  for_each_callback(experiment, [&](const proto::Callback& spec) {
    if (spec.has_clip_gradient_norm()) clip(spec.clip_gradient_norm(), table, gradients, work_on);
    if (spec.has_optimizerwise_adaptive_learning_rate()) {
      const auto& config = spec.optimizerwise_adaptive_learning_rate();
      for (const int i : chosen_by(config.weights(), table)) {
        work_on(i);
        const Value own = total_of(square(weights[i]));
        const Value ratio = map("SafeDivide", {own, total_of(square(gradients[i]))});
        rate_factors[i] = where(ratio, config.scale() * map("Sqrt", {ratio}), 1);
      }
    }
    if (!spec.has_dump_gradients()) return;
    for (const Value gradient : gradients) gradient.graph().output(gradient);
  });
  return rate_factors;
}

}  // namespace tilewise
