#include "base/text.hpp"
#include "lbann/callbacks/callbacks.hpp"
#include "lbann/callbacks/patience.hpp"
#include "lbann/callbacks/periodic.hpp"

namespace tilewise {
namespace {

class EarlyStopping final : public Callback {
 public:
  explicit EarlyStopping(const proto::Callback::CallbackEarlyStopping& config)
      : key_(state_key(config)), patience_(config.patience()) {}

  void on_pass_end(Run& run, const Pass& pass) override {
    if (pass.mode != Mode::validation || !patience_.runs_out(pass.objective())) return;
    run.console.line(fmt::format("{} stops early, after {} epochs", instance_of(run),
                                 run.runner.state.epochs_done()));
    run.runner.state.is_stopped = true;
    patience_.start_from();
  }
  void save(nlohmann::json& states) const override { patience_.save(states[key_]); }
  void restore(const nlohmann::json& states) override {
    if (states.contains(key_)) patience_.restore(states[key_]);
  }

 private:
  std::string key_;
  Patience patience_;
};

/// Complex weights get it as their real part.
void fill(Run& run, const std::string& name, double value) {
  const Index parts = used_weights(name, model_of(run.runner)).parts();
  run.runner.runtime.variables.change(
      name, [&](Index entry, double) { return entry % parts == 0 ? value : 0; });
}

/// The weights of one list of layers, each with those in the same place of the other.
std::vector<std::pair<std::string, std::string>> pairs_of(
    const proto::Callback::CallbackReplaceWeights& config, const Model& model) {
  const Names sources = words(config.source_layers());
  const Names targets = words(config.destination_layers());
  if (sources.size() != targets.size())
    reject("it has {} source_layers and {} destination_layers. List as many of each.",
           sources.size(), targets.size());
  const auto forms_of = [&](const std::string& layer) {
    std::vector<std::pair<Shape, bool>> forms;
    for (const std::string& name : model.facts(layer).weights)
      forms.emplace_back(used_weights(name, model).type.shape,
                         used_weights(name, model).is_by_columns);
    return forms;
  };
  std::vector<std::pair<std::string, std::string>> pairs;
  for (int i = 0; i < count_of(sources); ++i) {
    if (forms_of(sources[i]) != forms_of(targets[i]))
      reject("the weights of '{}' and '{}' differ in number or shape. Pair layers that are alike.",
             sources[i], targets[i]);
    for (int slot = 0; const std::string& name : model.facts(sources[i]).weights)
      pairs.emplace_back(name, model.facts(targets[i]).weights[slot++]);
  }
  return pairs;
}

}  // namespace

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackEarlyStopping& config,
                                        const CallbackSetup& setup) {
  if (setup.data.batches(Mode::validation) == 0 && setup.model.algorithm().limits.allow_a_step())
    reject("it watches the validation objective, but there is no validation data. Add some.");
  return std::make_unique<EarlyStopping>(config);
}

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackAlternateUpdates& config,
                                        const CallbackSetup& setup) {
  // The graphs apply the callback. This only checks its settings.
  for (const std::string& name : words(config.layers_1() + " " + config.layers_2()))
    setup.model.wiring().find(name);
  return std::make_unique<Callback>();
}

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackSetWeightsValue& config,
                                        const CallbackSetup& setup) {
  used_weights(config.weights(), setup.model);
  return before_steps(1, [config](Run& run) {
    if (std::cmp_equal(run.runner.state.local_step(), config.step()))
      fill(run, config.weights(), config.value());
  });
}

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackComputeModelSize& config,
                                        const CallbackSetup& setup) {
  used_weights(config.output_name(), setup.model);
  return before_steps(config.batch_interval(), [name = config.output_name()](Run& run) {
    Index size = 0;
    for (const auto& [other, weights] : model_of(run.runner).weights().all())
      size += other == name ? 0 : weights.size() / weights.parts();
    fill(run, name, static_cast<double>(size));
  });
}

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackReplaceWeights& config,
                                        const CallbackSetup& setup) {
  pairs_of(config, setup.model);
  return std::make_unique<Periodic>(
      config.batch_interval(), Periodic::Moment::after_step, [config](Run& run) {
        for (const auto& [source, target] : pairs_of(config, model_of(run.runner)))
          write_variable(run.runner.runtime.variables, target, run.runner.runtime.read(source));
      });
}

template <>
std::unique_ptr<Callback> make_callback(const proto::Callback::CallbackEvaluateProgress& config,
                                        const CallbackSetup& setup) {
  const std::array modes = {Mode::tournament, Mode::validation, Mode::test};
  const auto* mode =
      std::ranges::find_if(modes, [&](Mode one) { return setup.data.batches(one) > 0; });
  if (mode == modes.end()) {
    setup.notices.add(
        "evaluate_progress has no effect without tournament, validation or test data");
    return std::make_unique<Callback>();
  }
  const int metric = config.metric().empty() ? -1 : setup.model.metric_index(config.metric());
  return before_steps(
      config.batch_interval(),
      [mode = *mode, metric, name = or_default(config.metric(), "objective function")](Run& run) {
        const Pass pass = run.evaluate(mode, 0, false);
        run.console.line(fmt::format("{} progress at step {} {} : {:g}", instance_of(run),
                                     run.runner.state.step, name,
                                     metric < 0 ? pass.objective() : pass.metric(metric)));
      });
}

}  // namespace tilewise
