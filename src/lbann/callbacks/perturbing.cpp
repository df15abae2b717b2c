#include <cmath>
#include "base/text.hpp"
#include "lbann/callbacks/callbacks.hpp"
#include "lbann/callbacks/periodic.hpp"

namespace tilewise {
namespace {

/// A random number for this trainer, this step and one hyperparameter.
double draw(const Run& run, const std::string& what) {
  double number = 0;
  personal_stream(model_of(run.runner))
      .named("perturb")
      .named(what)
      .fill(Variate::normal, run.runner.state.step, 0, 1, &number);
  return number;
}

/// Moves the logarithms of hyperparameters, or of their distances from 1, at random.
class PerturbOptimizers final : public Callback {
 public:
  /// By the hyperparameter's name.
  using Spreads = std::map<std::string, double>;

  template <class Config>
  PerturbOptimizers(const Config& config, const CallbackSetup& setup, Spreads spreads)
      : weights_(config.weights()),
        spreads_(std::move(spreads)),
        interval_(config.perturb_during_training()
                      ? checked_interval(config.batch_interval(), "batch_interval")
                      : 0) {
    if (interval_ == 0) note_idle_fields(config, {"batch_interval"}, setup.notices);
    if (chosen(setup.model).empty())
      reject(
          "none of its weights has an optimizer with these settings. Name others, or remove it.");
  }

  void on_fresh_start(Run& run) override { perturb(run); }
  void on_step_begin(Run& run, const MiniBatch& batch) override {
    const Index step = run.runner.state.local_step();
    if (batch.mode == Mode::train && interval_ > 0 && step > 0 && step % interval_ == 0)
      perturb(run);
  }

 private:
  std::vector<const Weights*> chosen(const Model& model) const {
    std::vector<const Weights*> all = model.weights().with_rates(weights_);
    std::erase_if(all, [&](const Weights* weights) {
      return spreads_.contains("beta1") && !weights->optimizer->has_adam();
    });
    return all;
  }

  void perturb(Run& run) const {
    for (const Weights* weights : chosen(model_of(run.runner))) {
      for (const auto& [what, spread] : spreads_) {
        if (spread == 0) continue;
        const std::string name = weights->name() + " " + what;
        const double factor = std::exp(spread * draw(run, name));
        change_variable(run, name, [factor, is_decay = what.starts_with("beta")](double value) {
          return is_decay ? std::clamp(1 - (1 - value) * factor, 0.0, std::nextafter(1.0, 0.0))
                          : value * factor;
        });
      }
    }
  }

  std::string weights_;
  Spreads spreads_;
  /// 0 for never.
  Index interval_;
};

class PerturbDropout final : public Callback {
 public:
  PerturbDropout(const proto::Callback::CallbackPerturbDropout& config, const Model& model)
      : spread_(config.keep_dropout_factor()) {
    const Names names = words(config.layers());
    for (const std::string& name : names) {
      if (!model.wiring().layers[model.wiring().find(name)].spec->has_dropout())
        reject("'{}' is not a dropout layer. Name those only.", name);
    }
    for (int number = 0; const WiredLayer& layer : model.wiring().layers) {
      if (layer.spec->dropout().keep_prob() > 0 &&
          (names.empty() || std::ranges::count(names, layer.name) > 0))
        layers_.push_back(number);
      ++number;
    }
    if (layers_.empty()) reject("it finds no dropout layer that is on. Add one, or remove it.");
  }

  void on_fresh_start(Run& run) override {
    if (spread_ == 0 || layers_.empty()) return;
    proto::LbannPB root = run.runner.model.experiment().root;
    for (const int number : layers_) {
      proto::Layer::Dropout& config =
          *root.mutable_model()->mutable_layer(number)->mutable_dropout();
      const double factor =
          std::exp(spread_ * draw(run, model_of(run.runner).wiring().layers[number].name));
      config.set_keep_prob(std::max(1 - (1 - config.keep_prob()) * factor, 0.5));
    }
    revise(run.runner, std::move(root));
  }

 private:
  double spread_;
  std::vector<int> layers_;
};

}  // namespace

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackPerturbLearningRate& config,
                                        const CallbackSetup& setup) {
  return std::make_unique<PerturbOptimizers>(
      config, setup, PerturbOptimizers::Spreads{{"learning_rate", config.learning_rate_factor()}});
}

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackPerturbAdam& config,
                                        const CallbackSetup& setup) {
  const PerturbOptimizers::Spreads spreads = {{"learning_rate", config.learning_rate_factor()},
                                              {"beta1", config.beta1_factor()},
                                              {"beta2", config.beta2_factor()},
                                              {"eps", config.eps_factor()}};
  return std::make_unique<PerturbOptimizers>(config, setup, spreads);
}

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackPerturbDropout& config,
                                        const CallbackSetup& setup) {
  return std::make_unique<PerturbDropout>(config, setup.model);
}

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackPerturbWeights& config,
                                        const CallbackSetup& setup) {
  used_weights(config.output_name(), setup.model);
  if (!(config.lower() <= config.upper()))
    reject("lower is {} and upper is {}. Make lower the smaller.", config.lower(), config.upper());
  return before_steps(config.batch_interval(), [config](Run& run) {
    const RandomStream stream =
        personal_stream(model_of(run.runner)).named("perturb").named(config.output_name());
    const RandomStream choices = stream.named("choice");
    run.runner.runtime.variables.change(config.output_name(), [&](Index entry, double value) {
      std::array<double, 2> numbers{};
      choices.fill(Variate::uniform, run.runner.state.step, entry, 1, numbers.data());
      if (numbers[0] >= config.perturb_probability()) return value;
      stream.fill(Variate::normal, run.runner.state.step, entry, 1, &numbers[1]);
      return std::clamp<double>(value + config.scale() * numbers[1], config.lower(),
                                config.upper());
    });
  });
}

}  // namespace tilewise
