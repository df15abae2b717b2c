#include <cmath>
#include "io/dumps.hpp"
#include "lbann/callbacks/callbacks.hpp"

namespace tilewise {
namespace {

/// Checks every tensor of each step before it runs, and stops at the first bad number.
class NumericsCheck final : public Callback {
 public:
  using Test = bool (*)(double number, DType dtype);

  NumericsCheck(std::string name, Test is_bad, bool sees_error_signals)
      : name_(std::move(name)), is_bad_(is_bad), sees_error_signals_(sees_error_signals) {}

  void on_step_begin(Run& run, const MiniBatch& batch) override {
    StepRunner& runner = run.runner;
    const bool is_training = batch.mode == Mode::train;
    for (const auto& [name, weights] : model_of(runner).weights().all()) {
      if (is_training)
        inspect(run, runner.runtime.read(name), weights.type.dtype,
                fmt::format("the weights '{}'", name));
    }
    const Wiring& wiring = model_of(runner).wiring();
    Names layers;
    for (const int number : wiring.order) layers.push_back(wiring.layers[number].name);
    const std::vector<Array> outputs =
        runner.probe(layers, LayerProbe::outputs, batch, is_training);
    for (auto output = outputs.begin(); const std::string& layer : layers) {
      for (const Type& type : model_of(runner).facts(layer).outputs)
        inspect(run, *output++, type.dtype, fmt::format("the output of layer '{}'", layer));
    }
    if (is_training) inspect_backward_pass(run, batch, {layers.rbegin(), layers.rend()});
  }

 private:
  void inspect_backward_pass(Run& run, const MiniBatch& batch, const Names& layers) const {
    StepRunner& runner = run.runner;
    const Wiring& wiring = model_of(runner).wiring();
    if (sees_error_signals_) {
      const std::vector<Array> signals =
          runner.probe(layers, LayerProbe::error_signals, batch, true);
      for (auto signal = signals.begin(); const std::string& name : layers) {
        const WiredLayer& layer = wiring.layers[wiring.find(name)];
        for (const int parent : layer.parents) {
          // Nothing uses the gradient of a label, which may well be infinite.
          const Array& values = *signal++;
          if (has_trained_weights(model_of(runner), parent))
            inspect(run, values, parse_dtype(layer.spec->datatype()),
                    fmt::format("the error signal from layer '{}' to '{}'", name,
                                wiring.layers[parent].name));
        }
      }
    }
    const std::vector<const Weights*> trained = model_of(runner).weights().trained();
    const std::vector<Array> outputs = runner.run(Purpose::differentiate, batch);
    for (auto gradient = outputs.end() - std::ssize(trained); const Weights* weights : trained) {
      inspect(run, *gradient++, weights->type.dtype,
              fmt::format("the gradient of the weights '{}'", weights->name()));
    }
  }

  /// In the layer or before it.
  static bool has_trained_weights(const Model& model, int layer) {
    return std::ranges::any_of(model.wiring().leading_to({layer}), [&](int earlier) {
      return std::ranges::any_of(model.facts(earlier).weights, [&](const std::string& name) {
        return model.weights().all().at(name).optimizer != nullptr;
      });
    });
  }

  void inspect(Run& run, const Array& tensor, DType dtype, const std::string& what) const {
    const auto bad =
        std::ranges::find_if(tensor.values, [&](double number) { return is_bad_(number, dtype); });
    if (bad == tensor.values.end()) return;
    const std::string path = personal_path(
        fmt::format("{}-step{}.npy", name_, run.runner.state.step), model_of(run.runner));
    run.population.own().on_first_rank([&] { run.outputs.write(path, as_npy(tensor, dtype)); });
    throw Stopped(
        fmt::format("{}: entry {} of {} is {:g} after {} steps. '{}' has all of that tensor.",
                    name_, bad - tensor.values.begin(), what, std::isnan(*bad) ? NAN : *bad,
                    run.runner.state.step, path));
  }

  std::string name_;
  Test is_bad_;
  bool sees_error_signals_;
};

bool is_not_finite(double number, DType /*dtype*/) { return !std::isfinite(number); }

/// Its square is not a normal number.
bool is_small(double number, DType dtype) {
  const double least =
      with_type(dtype, []<class T>() -> double { return std::numeric_limits<T>::min(); });
  return number != 0 && std::abs(number) <= std::sqrt(least);
}

class CheckInit final : public Callback {
 public:
  void on_train_begin(Run& run) override {
    if (run.runner.state.step > 0 || !run.population.synchronize(TrainerGroup::Reason::figures))
      return;
    std::string bytes;
    for (const auto& [name, weights] : model_of(run.runner).weights().all()) {
      const std::vector<double> values = run.runner.runtime.read(name).values;
      bytes.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(double));
    }
    const std::vector<double> digests =
        run.population.gather(static_cast<double>(std::hash<std::string>()(bytes) >> 12));
    const auto other =
        std::ranges::find_if(digests, [&](double digest) { return digest != digests[0]; });
    if (other != digests.end())
      give_up(
          "init: trainers 0 and {} start from different weights. Set "
          "random_init_trainers_identically.",
          other - digests.begin());
  }
};

/// Lists the samples of each pass. Ranks may share a sample, so there is one list for all.
class CheckDataset final : public Callback {
 public:
  void on_step_begin(Run& run, const MiniBatch& batch) override {
    for (const Draw draw : run.runner.data.draws(batch)) seen_[batch.mode].push_back(draw.sample);
  }
  void on_pass_end(Run& run, const Pass& pass) override {
    std::vector<Index> samples = std::exchange(seen_[pass.mode], {});
    std::ranges::sort(samples);
    run.console.line(fmt::format("{} {} samples : {}", instance_of(run), name_of(pass.mode),
                                 fmt::join(samples, " ")));
  }

 private:
  std::map<Mode, std::vector<Index>> seen_;
};

}  // namespace

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackCheckNaN& /*config*/,
                                        const CallbackSetup& /*setup*/) {
  return std::make_unique<NumericsCheck>("check_nan", is_not_finite, true);
}

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackCheckSmall& /*config*/,
                                        const CallbackSetup& /*setup*/) {
  return std::make_unique<NumericsCheck>("check_small", is_small, false);
}

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackCheckInit& /*config*/,
                                        const CallbackSetup& /*setup*/) {
  return std::make_unique<CheckInit>();
}

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackCheckDataset& /*config*/,
                                        const CallbackSetup& /*setup*/) {
  return std::make_unique<CheckDataset>();
}

}  // namespace tilewise
