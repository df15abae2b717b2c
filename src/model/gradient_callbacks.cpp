#include "model/gradient_callbacks.hpp"

#include "base/text.hpp"
#include "ops/convert.hpp"
#include "ops/map.hpp"
#include "ops/reduce.hpp"

namespace tilewise {
namespace {

void clip(const proto::Callback::CallbackClipGradientNorm& config, const Model& model,
          Values& gradients, const std::function<void(int)>& work_on) {
  const double limit = config.value();
  if (!(limit >= 0)) reject("value is {}. Use the greatest norm that gradients may have.", limit);
  const Names names = words(config.weights());
  for (const std::string& name : names) model.weights().require_known(name);
  const std::vector<const Weights*> trained = model.trained_weights();
  std::map<int, Value> squares;
  Value all_squares;
  for (int i = 0; i < count_of(trained); ++i) {
    if (!names.empty() && std::ranges::count(names, trained[i]->name()) == 0) continue;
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

void run_gradient_callbacks(const Model& model, Values& gradients,
                            const std::function<void(int)>& work_on) {
  for_each_callback(model.experiment(), [&](const proto::Callback& spec) {
    if (spec.has_clip_gradient_norm()) clip(spec.clip_gradient_norm(), model, gradients, work_on);
    if (!spec.has_dump_gradients()) return;
    for (const Value gradient : gradients) gradient.graph().output(gradient);
  });
}

}  // namespace tilewise
