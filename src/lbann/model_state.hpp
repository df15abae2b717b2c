#pragma once

#include "io/checkpoint.hpp"
#include "lbann/model/model.hpp"
#include "train/step_runner.hpp"
#include "train/variable_io.hpp"

namespace tilewise {

/// The model of a runner that runs an experiment.
inline Model& model_of(const StepRunner& runner) { return dynamic_cast<Model&>(runner.model); }

/// A trainer's model with all its variables, as it passes to another trainer.
struct ModelState {
  proto::LbannPB root;
  std::map<std::string, Array> variables;

  /// All of a trainer's ranks call this together.
  static ModelState of(StepRunner& runner) {
    return {runner.model.experiment().root, read_variables(runner.runtime)};
  }
  static ModelState of(const Checkpoint& checkpoint);
  static ModelState unpacked(std::string_view bytes);
  std::string packed() const;
};

/// How much of a model state a trainer takes. Weights always come with their optimizer's state.
struct ExchangeOptions {
  bool has_layers = true;
  bool has_hyperparameters = true;
  /// Empty for all.
  Names weights;
};

/// All of a trainer's ranks call these together.
void adopt(StepRunner& runner, const ModelState& state, const ExchangeOptions& transfer = {});
/// Continues with a changed experiment. Weights that keep their name and shape keep their values
/// and their optimizer's state.
void revise(StepRunner& runner, proto::LbannPB root);
/// Takes the layers, weights and optimizers of an experiment, unless they have this form already.
void adopt_form(StepRunner& runner, const proto::LbannPB& root);

}  // namespace tilewise
