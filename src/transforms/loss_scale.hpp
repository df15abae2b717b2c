#pragma once

#include <functional>

#include "ir/graph.hpp"

namespace tilewise {

struct LossScaleOptions {
  double initial = 65536;
  /// The scale's factor after `interval` steps without overflow, and after an overflow.
  double growth = 2;
  double backoff = 0.5;
  Index interval = 2000;
};

/// Dynamic loss scaling, which keeps small gradients within fp16's range. Its state is in
/// variables, so a step that overflows is skipped without the host's help.
class LossScale {
 public:
  explicit LossScale(const LossScaleOptions& options) : options_(options) {}

  /// The scale, as a scalar double. Its variable is added to the graph at the first call.
  Value factor(Graph& graph);

  /// Undoes the graph's updates from number `first` on unless `probe`, a scalar double, is finite,
  /// and moves the scale. `work_on(i)` is called before any work on update i.
  void guard_updates(Value probe, int first, const std::function<void(int)>& work_on);

 private:
  LossScaleOptions options_;
  Value factor_;
};

}  // namespace tilewise
