#pragma once

#include "lbann/model/lowering.hpp"
#include "ops/parameter.hpp"

namespace tilewise {

/// The graph that is being built, and what its layers share.
struct LoweringContext {
  /// Declares the variable at the first call.
  Value variable_of(const Weights& wanted) {
    Value& value = variables[wanted.name()];
    if (value) return value;
    origins[wanted.name()] = graph.current_origin;
    const bool is_sharded =
        wanted.spec.sharded() || (placement.shards_all_weights && wanted.is_learned);
    return value = variable(graph, wanted.name(), wanted.type, 0, {.is_sharded = is_sharded});
  }

  const ModelDefinition& model;
  const Placement& placement;
  Notices& notices;
  Graph graph;
  WeightsTable weights;
  std::optional<Curvature> curvature;
  /// By the name of the weights: the variable, the origin of its first layer, and the latest value
  /// of a running statistic.
  std::map<std::string, Value> variables;
  std::map<std::string, int> origins;
  std::map<std::string, Value> statistics;
  /// The weights behind each value that a layer was given for them.
  std::map<ValueId, const Weights*> given;
  std::map<std::string, std::shared_ptr<GraphReplay>> replays;
};

}  // namespace tilewise
