#pragma once

#include "model/model.hpp"

namespace tilewise {

/// Lowers a model to one graph: layers, objective, metrics, gradients and updates.
class GraphBuilder {
 public:
  GraphBuilder(Model& model, const GraphRequest& request);
  Graph build() &&;

 private:
  class Scope;

  void count_evaluations();
  void lower_layer(int number);
  /// What a layer gives to its child in this place among its children.
  Value output_of(int layer, int child) const;
  /// The mini-batch mean of a layer of one entry, as a scalar double.
  Value evaluate(const std::string& layer);
  Value objective();
  Value variable_of(const Weights& weights);
  void add_updates(const Values& weight_gradients);

  Model& model_;
  const GraphRequest& request_;
  Graph graph_;
  /// By layer number.
  std::vector<Values> outputs_;
  /// Objective terms and metrics count as further children. These are all of them, and those so
  /// far.
  std::vector<int> evaluations_;
  std::vector<int> evaluated_;
  std::map<std::string, Value> variables_;
  /// The latest values of the running statistics.
  std::map<std::string, Value> statistics_;
};

}  // namespace tilewise
