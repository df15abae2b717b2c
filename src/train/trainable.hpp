#pragma once

#include "planner/graph_source.hpp"
#include "runtime/variables.hpp"
#include "schema/algorithm.hpp"

namespace tilewise {

/// The sample shape of each field that the data has.
using FieldShapes = std::map<std::string, Shape>;

struct Metric {
  std::string name;
  std::string unit;
};

/// A model as the training loop sees it.
class Trainable : public GraphSource {
 public:
  /// The definition that checkpoints store.
  virtual const Experiment& experiment() const = 0;
  /// The definition that training began with. It is another object if the model has changed since.
  virtual const Experiment& original() const = 0;
  virtual const Limits& limits() const = 0;
  /// In the order of a graph's outputs, after the objective.
  virtual const std::vector<Metric>& metrics() const = 0;

  /// As `build`, for a graph that will run, and so with its notices shown.
  virtual Graph build_to_run(const GraphRequest& request, const Placement& placement) const = 0;
  /// The result lasts as long as the model is unchanged.
  virtual EntrySource initial_values(const std::string& weights) const = 0;
  /// The variables that no graph declares, besides the weights.
  virtual std::vector<Declaration> extra_variables(int ranks) const = 0;
  /// The layers that do not train in a step.
  virtual Names frozen_at(Index step) const = 0;

 protected:
  ~Trainable() = default;
};

}  // namespace tilewise
