#pragma once

#include <map>

#include "model/alternation.hpp"
#include "model/curvature.hpp"
#include "model/strategy.hpp"
#include "model/weights.hpp"
#include "model/wiring.hpp"
#include "schema/algorithm.hpp"

namespace tilewise {

/// The sample shape of each field that the data has.
using FieldShapes = std::map<std::string, Shape>;

/// The scalar input that counts training steps, and so keys the random layers.
inline constexpr std::string_view step_input = "step";

/// The scalar input that says where a micro-batch begins within its mini-batch.
inline constexpr std::string_view first_sample_input = "first sample";

/// Ends the names of the variables in which micro-batches add up. They are 0 between steps.
inline constexpr std::string_view gradient_suffix = " gradient";

enum class Purpose : std::uint8_t {
  /// Outputs the objective, then each metric's mean over the mini-batch.
  evaluate,
  /// Those, then the gradient of each trained weights object.
  differentiate,
  /// Outputs as `evaluate` does, and updates weights, statistics and optimizer state. Further
  /// outputs are the gradients that each dump_gradients callback sees.
  train,
  /// For a micro-batch: outputs as `evaluate` does, and adds to the stored gradients.
  accumulate,
  /// Updates from the stored gradients as `train` does, and clears them.
  apply,
  /// Outputs as `evaluate` does, and then each of K-FAC's factors over the mini-batch.
  curvature,
};

/// What a graph shows of a layer.
enum class Look : std::uint8_t {
  outputs,
  /// The first output, and of a volume just the middle along its depth.
  slice,
  /// For each sample, 0 if all outputs are finite, and else NaN.
  health,
  /// The objective's gradient with respect to each input.
  error_signals,
};

struct GraphRequest {
  Purpose purpose = Purpose::evaluate;
  /// Whether layers such as dropout behave as in training.
  bool is_training = false;
  Index batch = 1;
  /// Layers that are shown in further outputs, after everything else.
  Names layers;
  /// For a micro-batch, the size of its mini-batch.
  std::optional<Index> whole_batch;
  Look look = Look::outputs;
  /// Layers that are frozen for now, besides those that always are.
  Names frozen;

  auto operator<=>(const GraphRequest&) const = default;
};

struct Metric {
  std::string name;
  std::string unit;
};

/// What lowering a layer showed about it.
struct LayerFacts {
  /// As they are shown. Complex ones have a last axis for the two parts.
  std::vector<Type> outputs;
  Names weights;
  Names details;
  bool is_complex = false;
};

/// The one output of a model that only predicts.
struct Target {
  std::string layer;
  /// In place of the layer's channels, the number of the greatest.
  bool picks_classes = false;
};

/// An experiment's model, which turns into a graph for any mode and mini-batch size.
class Model {
 public:
  /// Checks the whole model. It keeps references to `experiment` and `notices`. With a `target`, it
  /// has just the layers that this needs, and every graph outputs just that, without gathering it.
  Model(const Experiment& experiment, FieldShapes fields, const Placement& placement,
        Notices& notices, std::optional<Target> target = {});

  /// Becomes the model of a changed experiment, which it keeps. References into it do not last.
  void revise(proto::LbannPB root);

  Graph build(const GraphRequest& request);
  /// The graph under another placement, which leaves no notice.
  Graph try_out(const GraphRequest& request, const Placement& placement);
  void place(Placement placement) { placement_ = std::move(placement); }
  const Placement& placement() const { return placement_; }

  std::string name() const { return or_default(experiment_->root.model().name(), "model0"); }
  const Experiment& experiment() const { return *experiment_; }
  /// The one that it was made with, before any revision.
  const Experiment& original() const { return *original_; }
  const Algorithm& algorithm() const { return algorithm_; }
  const Alternation& alternation() const { return alternation_; }
  /// None without K-FAC.
  const std::vector<Factor>& factors() const { return factors_; }
  const Wiring& wiring() const { return wiring_; }
  const WeightsTable& weights() const { return weights_; }
  /// In the order of their gradients.
  std::vector<const Weights*> trained_weights() const;
  /// Those of a whitespace-separated list that have a learning rate. An empty list names all.
  std::vector<const Weights*> weights_with_rates(const std::string& list = "") const;
  /// Rejects an unknown name.
  int metric_index(const std::string& name) const;
  const std::vector<Metric>& metrics() const { return metrics_; }
  /// The size of its training graph, before any pass.
  int operations() const { return operations_; }
  bool uses(Device device) const { return std::ranges::count(devices_, device) > 0; }
  Device device_of(int layer) const { return devices_[layer]; }
  /// That of their first layer.
  Device device_of(const Weights& weights) const {
    return devices_[wiring_.find(weights.layers[0])];
  }
  /// Sample shapes, by layer number.
  const LayerFacts& facts(int layer) const { return facts_[layer]; }
  const LayerFacts& facts(const std::string& layer) const { return facts_[wiring_.find(layer)]; }

 private:
  friend class GraphBuilder;
  friend class ModelScope;

  void check_settings() const;
  void collect_metrics();

  const Experiment* experiment_;
  const Experiment* original_;
  std::shared_ptr<const Experiment> revised_;
  Notices* notices_;
  Algorithm algorithm_;
  Alternation alternation_;
  FieldShapes fields_;
  Placement placement_;
  std::optional<Target> target_;
  Wiring wiring_;
  /// By layer number.
  std::vector<int> grids_;
  std::vector<Device> devices_;
  WeightsTable weights_;
  std::vector<Metric> metrics_;
  std::vector<LayerFacts> facts_;
  std::vector<Factor> factors_;
  int operations_ = 0;
};

/// The source of all of a trainer's random numbers. Each use takes a stream of its own, by name.
RandomStream trainer_stream(const proto::Trainer& trainer);
/// The same, but another for each further trainer of a job, unless they are to start alike.
RandomStream trainer_stream(const Experiment& experiment);

}  // namespace tilewise
