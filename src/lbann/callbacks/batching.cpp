#include <nlohmann/json.hpp>
#include "lbann/callbacks/callbacks.hpp"
#include "lbann/model/optimizers.hpp"

namespace tilewise {
namespace {

/// Changes the size of training's mini-batches between epochs, and the learning rates with it.
class BatchSchedule final : public Callback {
 public:
  struct Change {
    Index size;
    /// Maps each learning rate to its new value. If unset, the rates stay.
    std::function<double(double)> rate;
    /// The rates reach their new values over this many epochs.
    Index ramp;
  };
  using Rule = std::function<std::optional<Change>(Index epochs, Index size)>;

  template <class Config>
  BatchSchedule(const Config& config, const Data& data, Rule rule)
      : key_(state_key(config)), rule_(std::move(rule)), size_(config.starting_mbsize()) {
    if (size_ < 1 || size_ > data.batch_size)
      reject("starting_mbsize is {}. Use 1 to {}, the trainer's mini_batch_size.", size_,
             data.batch_size);
  }

  bool is_schedule() const override { return true; }
  void on_train_begin(Run& run) override { run.runner.data.training_batch_size = size_; }

  void on_pass_end(Run& run, const Pass& pass) override {
    if (!pass.ends_an_epoch()) return;
    if (const std::optional<Change> change = rule_(run.runner.state.local_epochs(), size_))
      begin(run, *change);
    if (ramp_left_ == 0) return;
    --ramp_left_;
    for (const auto& [name, increase] : increases_)
      change_variable(run, name, [step = increase](double rate) { return rate + step; });
  }

  void save(nlohmann::json& states) const override {
    states[key_] = {{"size", size_}, {"ramp", ramp_left_}, {"increases", increases_}};
  }
  void restore(const nlohmann::json& states) override {
    if (!states.contains(key_)) return;
    size_ = states[key_].at("size");
    ramp_left_ = states[key_].at("ramp");
    increases_ = states[key_].at("increases");
  }

 private:
  void begin(Run& run, const Change& change) {
    Data& data = run.runner.data;
    data.training_batch_size = size_ = change.size;
    run.console.line(fmt::format("{} mini-batch size : {}", instance_of(run), size_));
    if (!change.rate) return;
    ramp_left_ = change.ramp;
    for (const Weights* weights : model_of(run.runner).weights().with_rates("")) {
      const std::string name = rate_of(weights->name());
      change_variable(run, name, [&](double rate) {
        if (change.ramp == 0) return change.rate(rate);
        increases_[name] = (change.rate(rate) - rate) / static_cast<double>(change.ramp);
        return rate;
      });
    }
  }

  std::string key_;
  Rule rule_;
  Index size_;
  Index ramp_left_ = 0;
  /// By variable, for each epoch of the ramp.
  std::map<std::string, double> increases_;
};

using Change = std::optional<BatchSchedule::Change>;

}  // namespace

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackStepMinibatch& config,
                                        const CallbackSetup& setup) {
  if (config.step() < 1 || config.ramp_time() < 0)
    reject("step is {} and ramp_time is {}. Use numbers of epochs, with a step of 1 or more.",
           config.step(), config.ramp_time());
  return std::make_unique<BatchSchedule>(
      config, setup.data,
      [config, most = setup.data.batch_size](Index epochs, Index size) -> Change {
        if (epochs % config.step() != 0 || size >= most) return std::nullopt;
        const Index next = std::min(2 * size, most);
        const double growth = static_cast<double>(next) / static_cast<double>(size);
        return {{next, [growth](double rate) { return growth * rate; }, config.ramp_time()}};
      });
}

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackMinibatchSchedule& config,
                                        const CallbackSetup& setup) {
  std::map<Index, BatchSchedule::Change> changes;
  for (const auto& step : config.step()) {
    BatchSchedule::Change change{step.mbsize(), nullptr, step.ramp_time()};
    if (step.lr() != 0) change.rate = [rate = step.lr()](double) { return rate; };
    if (step.epoch() < 1 || step.mbsize() < 1 || step.ramp_time() < 0 ||
        !changes.emplace(step.epoch(), change).second) {
      reject(
          "cannot follow the step {{ {} }}. Give each its own epoch and an mbsize, both of 1 or "
          "more.",
          one_line(step));
    }
    if (step.mbsize() > setup.data.batch_size)
      reject("an mbsize is {}. Use at most {}, or raise the trainer's mini_batch_size.",
             step.mbsize(), setup.data.batch_size);
  }
  return std::make_unique<BatchSchedule>(config, setup.data, [changes](Index epochs, Index) {
    return changes.contains(epochs) ? Change(changes.at(epochs)) : std::nullopt;
  });
}

}  // namespace tilewise
