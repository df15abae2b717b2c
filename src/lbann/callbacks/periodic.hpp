#pragma once

#include "lbann/callbacks/callbacks.hpp"

namespace tilewise {

/// Acts at the steps of training whose local count is a multiple of an interval.
class Periodic final : public Callback {
 public:
  /// A step has been counted when it has ended.
  enum class Moment : std::uint8_t { before_step, after_step };

  Periodic(Index interval, Moment moment, std::function<void(Run&)> action)
      : interval_(checked_interval(interval, "batch_interval")),
        moment_(moment),
        action_(std::move(action)) {}

  void on_step_begin(Run& run, const MiniBatch& batch) override {
    if (moment_ == Moment::before_step && batch.mode == Mode::train &&
        run.runner.state.local_step() % interval_ == 0)
      action_(run);
  }
  void on_step_end(Run& run, const Pass& /*pass*/, const std::vector<Array>& /*outputs*/) override {
    if (moment_ == Moment::after_step && (run.runner.state.local_step() + 1) % interval_ == 0)
      action_(run);
  }

 private:
  Index interval_;
  Moment moment_;
  std::function<void(Run&)> action_;
};

inline std::unique_ptr<Callback> before_steps(Index interval, std::function<void(Run&)> action) {
  return std::make_unique<Periodic>(interval, Periodic::Moment::before_step, std::move(action));
}

}  // namespace tilewise
