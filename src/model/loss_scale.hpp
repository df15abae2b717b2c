#pragma once

#include "ir/graph.hpp"
#include "model/strategy.hpp"

namespace tilewise {

/// Dynamic loss scaling, which keeps small gradients within fp16's range. Its state is in
/// variables, so a step that overflows is skipped without the host's help.
class LossScale {
 public:
  /// None unless the model's `amp` is enabled or the run stores in fp16. It checks the settings.
  static std::optional<LossScale> of(const proto::Model& model, const Placement& placement);

  /// The scale, as a scalar double. Its variable is added to the graph at the first call.
  Value factor(Graph& graph);

  /// Undoes the graph's updates from number `first` on unless `probe`, a scalar double, is finite,
  /// and moves the scale. `work_on(i)` is called before any work on update i.
  void guard_updates(Value probe, int first, const std::function<void(int)>& work_on);

 private:
  explicit LossScale(const proto::Model::AutomaticMixedPrecision& config);

  double initial_;
  double growth_;
  double backoff_;
  Index interval_;
  Value factor_;
};

}  // namespace tilewise
