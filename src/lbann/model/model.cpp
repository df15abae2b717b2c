#include "lbann/model/model.hpp"

#include "base/text.hpp"
#include "lbann/initializers.hpp"
#include "lbann/model/optimizers.hpp"

namespace tilewise {

Model::Model(const Experiment& experiment, FieldShapes fields, const Placement& placement,
             Notices& notices, std::optional<Target> target)
    : original_(&experiment),
      notices_(&notices),
      placement_(placement),
      definition_(experiment, std::move(fields), placement, std::move(target), notices),
      facts_{WeightsTable(experiment, notices)} {
  if (!definition_.target) {
    in_context(experiment.where(experiment.root.model()), [&] { check_settings(); });
    collect_metrics();
  }
  LoweredModel lowered = lower_once();
  operations_ = count_of(lowered.graph.nodes);
  facts_ = std::move(lowered.facts);
  if (!definition_.target) note_unused_settings();
}

LoweredModel Model::lower_once() const {
  GraphRequest request;
  if (!definition_.target) request = {.purpose = Purpose::train, .is_training = true};
  for (const proto::Layer& layer : experiment().root.model().layer())
    request.batch = std::max<Index>(request.batch, layer.stored_graph().batch_size());
  return lower_model(definition_, request, placement_, *notices_);
}

void Model::note_unused_settings() const {
  Notices& notices = *notices_;
  if (placement_.subgrids > 0 && std::ranges::max(definition_.grids) == 0) {
    notices.add("--num-subgrids has no effect, since no layer has a grid_tag");
  }
  for (const std::string& unused : weights().unused())
    notices.add("no layer uses the weights '{}'", unused);
  for (const WiredLayer& layer : wiring().layers) {
    const proto::Layer::BatchNormalization& norm = layer.spec->batch_normalization();
    for (const auto& [slot, field, start] :
         {std::tuple(0, "scale_init", norm.scale_init()), {1, "bias_init", norm.bias_init()}}) {
      if (start == 0) continue;
      const Weights& used = weights().all().at(facts(layer.name).weights[slot]);
      if (used.spec.initializer().constant_initializer().value() != start)
        notices.add("{} has no effect, since the weights '{}' have an initializer", field,
                    used.name());
    }
  }
}

void Model::check_settings() const {
  const proto::Model& spec = experiment().root.model();
  if (spec.layer().empty()) reject("the model has no layer. Add some, or pass them with --model.");
  if (!loss_scale_of(spec, placement_) && spec.amp().ByteSizeLong() > 0)
    notices_->add("amp's settings have no effect, since it is not enabled");
  note_idle_fields(
      spec,
      {"data_layout", "num_batches", "super_steps", "evaluation_frequency",
       "subgraph_communication", "enable_subgraph_topology", "subgraph_parent_grid_resources"},
      *notices_);
}

void Model::collect_metrics() {
  for (const proto::Metric& metric : experiment().root.model().metric()) {
    in_context(experiment().where(metric), [&] {
      if (!metric.has_layer_metric()) {
        refuse(fmt::format("the metric '{}'", choice_of(metric).name), "Use a layer_metric.");
      }
      const auto& spec = metric.layer_metric();
      const std::string label = or_default(spec.name(), spec.layer());
      if (std::ranges::count(metrics_, label, &Metric::name) > 0) {
        notices_->add("two metrics are called '{}'; checks and the report see the first", label);
      }
      metrics_.push_back({label, spec.unit()});
    });
  }
}

void Model::revise(proto::LbannPB root) {
  const auto revised = std::make_shared<Experiment>();
  revised->root = std::move(root);
  revised->trainer = original_->trainer;
  revised->trainers = original_->trainers;
  Model next(*revised, definition_.fields, placement_, *notices_);
  next.original_ = original_;
  next.revised_ = revised;
  *this = std::move(next);
}

Graph Model::build(const GraphRequest& request, const Placement& placement) const {
  Notices unseen;
  return lower_model(definition_, request, placement, unseen).graph;
}

Graph Model::build_to_run(const GraphRequest& request, const Placement& placement) const {
  return lower_model(definition_, request, placement, *notices_).graph;
}

std::string Model::cache_key() const {
  proto::LbannPB root = experiment().root;
  // No graph depends on the readers or on how long training lasts.
  root.clear_data_reader();
  root.mutable_model()->clear_num_epochs();
  root.mutable_trainer()->clear_training_algorithm();
  const auto& kfac = algorithm().kfac;
  const Target target = definition_.target.value_or(Target());
  return fmt::format(
      "{:x} {:x} {} {} {} {:?} {};", std::hash<std::string>()(root.SerializeAsString()),
      kfac ? std::hash<std::string>()(kfac->SerializeAsString()) : 0, experiment().trainer,
      definition_.fields, definition_.target.has_value(), target.layer, target.picks_classes);
}

std::vector<LayerSummary> Model::layer_summaries() const {
  std::vector<LayerSummary> all;
  for (const int layer : wiring().order) {
    const LayerFacts& known = facts(layer);
    Shape shape = known.outputs[0].shape;
    if (known.is_complex) shape.pop_back();
    all.push_back({layer, shape, wiring().layers[layer].spec->has_input(),
                   !known.weights.empty() && weights().all().at(known.weights[0]).fans});
  }
  return all;
}

std::vector<WeightsSummary> Model::weights_summaries() const {
  std::vector<WeightsSummary> all;
  for (const auto& [key, used] : weights().all())
    all.push_back(
        {key, used.type, device_of(used), used.optimizer != nullptr, used.layers[0], used.place});
  return all;
}

EntrySource Model::initial_values(const std::string& name) const {
  return tilewise::initial_values(weights().all().at(name), trainer_stream(experiment()));
}

std::vector<Declaration> Model::extra_variables(int ranks) const {
  std::vector<Declaration> all;
  for (const Factor& factor : factors())
    all.push_back({factor.average(),
                   {DType::f64, factor.shape},
                   0,
                   Distribution::replicated(factor.shape, ranks)});
  return all;
}

int Model::metric_index(const std::string& name) const {
  Names names;
  for (const Metric& metric : metrics_) names.push_back(metric.name);
  const auto found = std::ranges::find(names, name);
  if (found == names.end())
    reject("there is no metric '{}'.{}", name,
           or_default(suggestion(name, names), " Add it to the model."));
  return static_cast<int>(found - names.begin());
}

}  // namespace tilewise
