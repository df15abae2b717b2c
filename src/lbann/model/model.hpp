#pragma once

#include "lbann/model/lowering.hpp"
#include "train/trainable.hpp"

namespace tilewise {

/// An experiment's model, which turns into a graph for any mode and mini-batch size.
class Model final : public Trainable {
 public:
  /// Checks the whole model. It keeps references to `experiment` and `notices`. With a `target`, it
  /// has just the layers that this needs, and every graph outputs just that, without gathering it.
  Model(const Experiment& experiment, FieldShapes fields, const Placement& placement,
        Notices& notices, std::optional<Target> target = {});

  /// Becomes the model of a changed experiment, which it keeps. References into it do not last.
  void revise(proto::LbannPB root);

  Graph build(const GraphRequest& request, const Placement& placement) const override;
  const Placement& placement() const override { return placement_; }
  std::string cache_key() const override;
  std::vector<LayerSummary> layer_summaries() const override;
  std::vector<WeightsSummary> weights_summaries() const override;

  const Experiment& experiment() const override { return *definition_.experiment; }
  const Experiment& original() const override { return *original_; }
  const Limits& limits() const override { return algorithm().limits; }
  const std::vector<Metric>& metrics() const override { return metrics_; }
  Graph build_to_run(const GraphRequest& request, const Placement& placement) const override;
  EntrySource initial_values(const std::string& name) const override;
  std::vector<Declaration> extra_variables(int ranks) const override;
  Names frozen_at(Index step) const override { return definition_.alternation.frozen_at(step); }

  std::string name() const { return or_default(experiment().root.model().name(), "model0"); }
  const Algorithm& algorithm() const { return definition_.algorithm; }
  const Alternation& alternation() const { return definition_.alternation; }
  /// None without K-FAC.
  const std::vector<Factor>& factors() const { return facts_.factors; }
  const Wiring& wiring() const { return definition_.wiring; }
  const WeightsTable& weights() const { return facts_.weights; }
  /// Rejects an unknown name.
  int metric_index(const std::string& name) const;
  /// The size of its training graph, before any pass.
  int operations() const { return operations_; }
  bool uses(Device device) const { return definition_.uses(device); }
  Device device_of(int layer) const { return definition_.devices[layer]; }
  /// That of their first layer.
  Device device_of(const Weights& used) const { return device_of(wiring().find(used.layers[0])); }
  const LayerFacts& facts(int layer) const { return facts_.layers[layer]; }
  const LayerFacts& facts(const std::string& layer) const { return facts(wiring().find(layer)); }

 private:
  void check_settings() const;
  void collect_metrics();
  void note_unused_settings() const;
  /// Lowers the training graph, or the graph of the target.
  LoweredModel lower_once() const;

  const Experiment* original_;
  std::shared_ptr<const Experiment> revised_;
  Notices* notices_;
  Placement placement_;
  ModelDefinition definition_;
  ModelFacts facts_;
  std::vector<Metric> metrics_;
  int operations_ = 0;
};

}  // namespace tilewise
