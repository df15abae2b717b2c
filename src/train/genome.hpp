#pragma once

#include "io/checkpoint.hpp"
#include "train/learner.hpp"

namespace tilewise {

/// A trainer's model with all its variables, as it passes to another trainer.
struct Genome {
  proto::LbannPB root;
  std::map<std::string, Array> variables;

  /// All of a trainer's ranks call this together.
  static Genome of(Learner& learner) {
    return {learner.model.experiment().root, learner.read_variables()};
  }
  static Genome of(const Checkpoint& checkpoint);
  static Genome unpacked(std::string_view bytes);
  std::string packed() const;
};

/// How much of a genome a trainer takes. Weights always come with their optimizer's state.
struct ExchangeOptions {
  bool has_layers = true;
  bool has_hyperparameters = true;
  /// Empty for all.
  Names weights;
};

/// All of a trainer's ranks call these together.
void adopt(Learner& learner, const Genome& genome, const ExchangeOptions& transfer = {});
/// Takes the layers, weights and optimizers of an experiment, unless they have this form already.
void adopt_form(Learner& learner, const proto::LbannPB& root);

}  // namespace tilewise
