#pragma once

#include "ir/graph.hpp"
#include "planner/graph_request.hpp"
#include "planner/placement.hpp"

namespace tilewise {

/// What the search for splits knows of a layer.
struct LayerSummary {
  /// Its key in `Placement::layer_splits`.
  int number = 0;
  /// The sample shape of its output.
  Shape shape;
  bool is_input = false;
  /// It is a convolution or a product with weights.
  bool has_matrix = false;
};

/// A parameter or a buffer of a model: a variable that exists even if no graph reads it.
struct WeightsSummary {
  std::string name;
  Type type;
  Device device = Device::cpu;
  bool is_trained = false;
  /// For messages: its first layer, and where it is defined.
  std::string layer;
  std::string place;
};

/// A model as the planner sees it: a graph for any mini-batch size and placement.
class GraphSource {
 public:
  virtual Graph build(const GraphRequest& request, const Placement& placement) const = 0;
  /// The placement that the user has asked for.
  virtual const Placement& placement() const = 0;
  /// Equal for two sources only if they build the same graphs.
  virtual std::string cache_key() const = 0;
  /// In the order in which they run.
  virtual std::vector<LayerSummary> layer_summaries() const = 0;
  virtual std::vector<WeightsSummary> weights_summaries() const = 0;

 protected:
  ~GraphSource() = default;
};

}  // namespace tilewise
