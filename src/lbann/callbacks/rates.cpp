#include <cmath>
#include <numbers>
#include "lbann/callbacks/callbacks.hpp"
#include "lbann/callbacks/patience.hpp"
#include "lbann/model/optimizers.hpp"

namespace tilewise {
namespace {

/// Changes learning rates. Each weights object keeps a rate of its own.
class Schedule : public Callback {
 public:
  bool is_schedule() const override { return true; }
  void on_train_begin(Run& run) override { note_first_rates(run); }
  void save(nlohmann::json& states) const override { states[key_]["first_rates"] = first_rates_; }
  void restore(const nlohmann::json& states) override {
    if (states.contains(key_)) first_rates_ = states[key_].at("first_rates");
  }

 protected:
  template <class Config>
  Schedule(const Config& config, const Model& model)
      : key_(state_key(config)), weights_(config.weights()) {
    model.weights().with_rates(weights_);
  }

  /// `next` gets a rate, and the one that the same weights began with.
  void change(Run& run, const std::function<double(double rate, double first)>& next) {
    note_first_rates(run);
    for (const Weights* weights : model_of(run.runner).weights().with_rates(weights_)) {
      change_variable(run, rate_of(weights->name()),
                      [&](double rate) { return next(rate, first_rates_.at(weights->name())); });
    }
  }

  const std::string& key() const { return key_; }

 private:
  /// A mutation may bring further weights.
  void note_first_rates(Run& run) {
    for (const Weights* weights : model_of(run.runner).weights().with_rates(weights_)) {
      if (!first_rates_.contains(weights->name())) {
        change_variable(run, rate_of(weights->name()),
                        [&](double rate) { return first_rates_[weights->name()] = rate; });
      }
    }
  }

  std::string key_;
  std::string weights_;
  std::map<std::string, double> first_rates_;
};

/// Follows a count: of finished epochs after each epoch, or of steps before each step.
class CountedSchedule final : public Schedule {
 public:
  enum class Unit : std::uint8_t { epochs, steps };
  using Rule = std::function<double(Index count, double rate, double first)>;

  template <class Config>
  CountedSchedule(const Config& config, const Model& model, Unit unit, Rule rule)
      : Schedule(config, model), unit_(unit), rule_(std::move(rule)) {}

  void on_step_begin(Run& run, const MiniBatch& batch) override {
    if (unit_ == Unit::steps && batch.mode == Mode::train)
      change(run, std::bind_front(rule_, run.runner.state.local_step()));
  }
  void on_pass_end(Run& run, const Pass& pass) override {
    if (unit_ == Unit::epochs && pass.ends_an_epoch())
      change(run, std::bind_front(rule_, run.runner.state.local_epochs()));
  }

 private:
  Unit unit_;
  Rule rule_;
};

class OnPlateau final : public Schedule {
 public:
  OnPlateau(const proto::Callback::CallbackAdaptiveLearningRate& config, const Model& model)
      : Schedule(config, model), patience_(config.patience()), factor_(config.amt()) {}

  void on_pass_end(Run& run, const Pass& pass) override {
    if (!pass.ends_an_epoch() || !patience_.runs_out(pass.objective())) return;
    patience_.start_from(pass.objective());
    change(run, [&](double rate, double) { return rate * factor_; });
  }
  void save(nlohmann::json& states) const override {
    Schedule::save(states);
    patience_.save(states[key()]);
  }
  void restore(const nlohmann::json& states) override {
    Schedule::restore(states);
    if (states.contains(key())) patience_.restore(states[key()]);
  }

 private:
  Patience patience_;
  double factor_;
};

template <class Config>
std::unique_ptr<Callback> each_epoch(const Config& config, const CallbackSetup& setup,
                                     CountedSchedule::Rule rule) {
  return std::make_unique<CountedSchedule>(config, setup.model, CountedSchedule::Unit::epochs,
                                           std::move(rule));
}

template <class Config>
std::unique_ptr<Callback> each_step(const Config& config, const CallbackSetup& setup,
                                    CountedSchedule::Rule rule) {
  return std::make_unique<CountedSchedule>(config, setup.model, CountedSchedule::Unit::steps,
                                           std::move(rule));
}

void require_epochs(Index count, std::string_view field) {
  if (count < 1) reject("{} is {}. Use 1 or more epochs.", field, count);
}

}  // namespace

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackAdaptiveLearningRate& config,
                                        const CallbackSetup& setup) {
  return std::make_unique<OnPlateau>(config, setup.model);
}

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackStepLearningRate& config,
                                        const CallbackSetup& setup) {
  require_epochs(config.step(), "step");
  return each_epoch(config, setup, [config](Index epochs, double rate, double) {
    return epochs % config.step() == 0 ? rate * config.amt() : rate;
  });
}

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackSetLearningRate& config,
                                        const CallbackSetup& setup) {
  require_epochs(config.step(), "step");
  return each_epoch(config, setup, [config](Index epochs, double rate, double) {
    return epochs == config.step() ? config.val() : rate;
  });
}

template <>
std::unique_ptr<Callback> make_callback(
    const proto::Callback::CallbackDropFixedLearningRate& config, const CallbackSetup& setup) {
  return each_epoch(config, setup, [config](Index epochs, double rate, double) {
    return std::ranges::count(config.drop_epoch(), epochs) > 0 ? rate * config.amt() : rate;
  });
}

template <>
std::unique_ptr<Callback> make_callback(
    const proto::Callback::CallbackLinearGrowthLearningRate& config, const CallbackSetup& setup) {
  require_epochs(config.num_epochs(), "num_epochs");
  return each_epoch(config, setup, [config](Index epochs, double rate, double first) {
    const double share = (static_cast<double>(epochs) - static_cast<double>(config.delay())) /
                         static_cast<double>(config.num_epochs());
    return 0 <= share && share <= 1 ? std::lerp(first, config.target(), share) : rate;
  });
}

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackPolyLearningRate& config,
                                        const CallbackSetup& setup) {
  if (config.max_iter() == 0 && config.num_epochs() == 0)
    reject("it has no length. Set max_iter or num_epochs.");
  if (config.max_iter() > 0) note_idle_fields(config, {"num_epochs"}, setup.notices);
  const double steps = or_default(static_cast<double>(config.max_iter()),
                                  static_cast<double>(config.num_epochs()) *
                                      static_cast<double>(setup.data.batches(Mode::train)));
  return each_step(
      config, setup, [config, steps, &notices = setup.notices](Index step, double, double first) {
        if (static_cast<double>(step) >= steps && config.end_lr() == 0)
          notices.add("poly_learning_rate has ended after {} steps, so the learning rate is 0",
                      steps);
        return std::lerp(
            config.end_lr(), first,
            std::pow(1 - std::min(static_cast<double>(step) / steps, 1.0), config.power()));
      });
}

template <>
std::unique_ptr<Callback> make_callback(
    const proto::Callback::CallbackCosineDecayLearningRate& config, const CallbackSetup& setup) {
  return each_step(config, setup, [config](Index step, double, double) {
    const auto now = static_cast<double>(step);
    const auto warmup = static_cast<double>(config.warmup_steps());
    const auto decay = static_cast<double>(config.decay_steps());
    if (now < warmup)
      return std::lerp(config.initial_warmup_learning_rate(), config.lr_max(), now / warmup);
    if (now >= warmup + decay) return config.lr_min();
    return std::lerp(config.lr_min(), config.lr_max(),
                     (1 + std::cos(std::numbers::pi * (now - warmup) / decay)) / 2);
  });
}

}  // namespace tilewise
