#pragma once

#include <variant>

#include "ir/graph.hpp"

namespace tilewise {

// docs/reference/experiments.md has the update rules.

struct Sgd {
  double momentum = 0;
  bool nesterov = false;
};
struct Adagrad {
  double eps = 1e-8;
};
struct RmsProp {
  double decay_rate = 0.99;
  double eps = 1e-8;
};
struct Adam {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  /// Decoupled, as in AdamW.
  double weight_decay = 0;
  /// Adds `eps` after the bias correction, as PyTorch does.
  bool eps_after_correction = false;
};
struct HypergradientAdam {
  double hyper_learning_rate = 0;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
};

struct OptimizerOptions {
  double learning_rate = 0;
  std::variant<Sgd, Adagrad, RmsProp, Adam, HypergradientAdam> rule;
};

/// Adds one step of the optimizer to the graph, and returns the new weights. Its state and
/// hyperparameters are variables named "<name> <what>"; the names of weights hold no space. `rate`
/// is the result of `learning_rate`, if that has been called. The scalar double `rate_factor`, if
/// there is one, scales the rate in this step.
Value optimize(const OptimizerOptions& optimizer, const std::string& name, Value weights,
               Value gradient, Value rate = {}, Value rate_factor = {});

/// Declares the variable that holds the learning rate of the weights `name`.
Value learning_rate(const OptimizerOptions& optimizer, const std::string& name, Graph& graph);
inline std::string rate_of(const std::string& weights) { return weights + " learning_rate"; }

/// The weights that a variable belongs to.
inline std::string owner_of(const std::string& variable) {
  return variable.substr(0, variable.find(' '));
}

inline bool is_hyperparameter(const std::string& variable, const Shape& shape) {
  return shape.empty() && !variable.ends_with(" steps");
}

}  // namespace tilewise
