#pragma once

#include "lbann/model/lowering_context.hpp"
#include "transforms/loss_scale.hpp"

namespace tilewise {

/// The steps of `lower_model`.
class GraphBuilder {
 public:
  GraphBuilder(const ModelDefinition& model, const GraphRequest& request,
               const Placement& placement, Notices& notices);
  LoweredModel build() &&;

 private:
  void add_objective_and_updates();
  void count_evaluations();
  void lower_layer(int number);
  /// What a layer gives to its child in this place among its children.
  Complex output_of(int layer, int child) const;
  /// Rounds a parent's output where it leaves or enters a narrow type. `to` is the child's.
  Complex across_edge(int parent, Complex z, DType to) const;
  /// One of a layer's outputs as files and callbacks get it.
  Value shown(int layer, Complex output) const {
    return interleaved(across_edge(layer, output, DType::f32));
  }
  void output_target(const Target& target);
  /// Outputs what the request asks to see of its layers.
  void show_layers(Value objective);
  /// The mini-batch mean of a layer of one entry, as a scalar double.
  Value evaluate(const std::string& layer);
  /// The objective's two parts.
  Value layer_terms();
  Value penalty();
  /// The factor of a weights object's half sum of squares in the objective.
  double penalty_factor(const Weights& weights) const;
  /// Nodes added from now on run on the ranks of the weights' first layer.
  void work_on(const Weights& weights) {
    graph_.current_origin = context_.origins.at(weights.name());
  }
  /// The variable in which micro-batches accumulate their gradients.
  Value stored_gradient(const Weights& weights);
  /// `objective` is `loss` with the penalty.
  void add_backward_pass(Value loss, Value objective);
  void output_curvature(Value loss);
  bool is_frozen(const Weights& weights) const;
  /// Below 1 for a micro-batch.
  double share_of_batch() const;
  Value with_penalty(const Weights& weights, Value gradient);
  /// Divides out the loss scale, if there is one.
  Value unscaled(Value gradient);
  /// A scalar double that is finite if all entries of the gradients are. None without a loss scale.
  Value probe(const Values& weight_gradients);
  /// Weights stay as they are unless `objective`, if there is one, is finite.
  void add_updates(Values weight_gradients, Value overflow_probe, Value objective);

  const ModelDefinition& model_;
  const GraphRequest& request_;
  const Placement& placement_;
  LoweringContext context_;
  Graph& graph_ = context_.graph;
  std::optional<LossScale> loss_scale_;
  /// The reciprocal of the scale, in each type that has needed it.
  std::map<DType, Value> unscaling_;
  /// By layer number.
  std::vector<std::vector<Complex>> outputs_;
  std::vector<LayerFacts> facts_;
  /// Their real parts or, for error signals, copies of the whole.
  std::vector<Values> inputs_;
  /// Objective terms and metrics count as further children. These are all of them, and those so
  /// far.
  std::vector<int> evaluations_;
  std::vector<int> evaluated_;
};

}  // namespace tilewise
