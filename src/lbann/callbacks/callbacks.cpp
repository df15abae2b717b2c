#include "lbann/callbacks/callbacks.hpp"

#include "base/text.hpp"

namespace tilewise {

RandomStream personal_stream(const Model& model) {
  return trainer_stream(model.experiment().root.trainer())
      .named(fmt::format("instance {}", model.experiment().trainer));
}

std::string personal_path(const std::string& path, const Model& model) {
  if (model.experiment().trainer == 0) return path;
  const std::filesystem::path whole = path;
  return whole.parent_path() /
         fmt::format("trainer{}-{}", model.experiment().trainer, whole.filename().string());
}

std::string instance_of(const Run& run) {
  return fmt::format("{} (instance {})", model_of(run.runner).name(), run.population.index());
}

std::string state_key(const ProtoMessage& config) {
  return fmt::format("{} {}", config.GetDescriptor()->name(), one_line(config));
}

const Weights& used_weights(const std::string& name, const Model& model) {
  model.weights().require_known(name);
  if (!model.weights().all().contains(name))
    reject("no layer uses the weights '{}', so they have no shape. Give them to a weights_layer.",
           name);
  return model.weights().all().at(name);
}

void change_variable(Run& run, const std::string& name,
                     const std::function<double(double)>& change) {
  Runtime& runtime = run.runner.runtime;
  // A run that does not train has no optimizers.
  if (!runtime.variables.has(name)) return;
  runtime.variables.change(name, [&](Index, double value) { return change(value); });
}

Index checked_interval(Index interval, std::string_view field) {
  if (interval < 0) reject("{} is {}. Use a positive number.", field, interval);
  return or_default<Index>(interval, 1);
}

std::string for_a_path(const std::string& name) {
  if (name.find('/') != std::string::npos || name == "..")
    reject("the name '{}' cannot be part of a file's. Rename it.", name);
  return name;
}

std::filesystem::path trainer_folder(const std::string& root, const Model& model) {
  const Experiment& experiment = model.experiment();
  const std::string& name = experiment.root.trainer().name();
  const bool is_numbered = name.empty() || experiment.trainers > 1;
  return std::filesystem::path(or_default(root, ".")) /
         for_a_path(is_numbered
                        ? fmt::format("{}{}", or_default(name, "trainer"), experiment.trainer)
                        : name);
}

Names known_layers(const std::string& list, const Model& model) {
  Names layers = words(list);
  for (const std::string& name : layers) model.wiring().find(for_a_path(name));
  return layers;
}

Index step_of(const StepRunner& runner, const MiniBatch& batch) {
  if (batch.mode == Mode::train) return runner.state.step;
  return batch.pass * runner.data.batches(batch.mode) + batch.places.begin / runner.data.batch_size;
}

}  // namespace tilewise
