#pragma once

#include "lbann/model/curvature.hpp"
#include "lbann/model/definition.hpp"
#include "lbann/model/weights.hpp"
#include "planner/graph_request.hpp"

namespace tilewise {

/// What lowering a layer showed about it.
struct LayerFacts {
  /// As they are shown. Complex ones have a last axis for the two parts.
  std::vector<Type> outputs;
  Names weights;
  Names details;
  bool is_complex = false;
};

/// What lowering a model showed about it.
struct ModelFacts {
  WeightsTable weights;
  /// By layer number.
  std::vector<LayerFacts> layers;
  /// None without K-FAC.
  std::vector<Factor> factors;
};

struct LoweredModel {
  Graph graph;
  ModelFacts facts;
};

/// Builds one graph of a model: layers, objective, metrics, gradients and updates.
LoweredModel lower_model(const ModelDefinition& model, const GraphRequest& request,
                         const Placement& placement, Notices& notices);

}  // namespace tilewise
