#include "model/model.hpp"

#include "base/text.hpp"
#include "model/devices.hpp"
#include "model/graph_builder.hpp"
#include "model/loss_scale.hpp"

namespace tilewise {

Model::Model(const Experiment& experiment, FieldShapes fields, const Placement& placement,
             Notices& notices, std::optional<Target> target)
    : experiment_(&experiment),
      original_(&experiment),
      notices_(&notices),
      algorithm_(target ? Algorithm() : algorithm_of(experiment, notices)),
      alternation_(experiment),
      fields_(std::move(fields)),
      placement_(placement),
      target_(std::move(target)),
      wiring_(experiment),
      grids_(assign_grids(wiring_)),
      devices_(assign_devices(experiment, wiring_, placement, notices)),
      weights_(experiment, notices),
      facts_(wiring_.layers.size()) {
  if (target_) {
    wiring_.order = wiring_.leading_to({wiring_.find(target_->layer)});
    operations_ = count_of(build({}).nodes);
    return;
  }
  in_context(experiment.where(experiment.root.model()), [&] { check_settings(); });
  collect_metrics();
  operations_ = count_of(build({.purpose = Purpose::train, .is_training = true}).nodes);
  if (placement.subgrids > 0 && std::ranges::max(grids_) == 0) {
    notices.add("--num-subgrids has no effect, since no layer has a grid_tag");
  }
  for (const std::string& unused : weights_.unused())
    notices.add("no layer uses the weights '{}'", unused);
  for (const WiredLayer& layer : wiring_.layers) {
    const proto::Layer::BatchNormalization& norm = layer.spec->batch_normalization();
    for (const auto& [slot, field, start] :
         {std::tuple(0, "scale_init", norm.scale_init()), {1, "bias_init", norm.bias_init()}}) {
      if (start == 0) continue;
      const Weights& used = weights_.all().at(facts(layer.name).weights[slot]);
      if (used.spec.initializer().constant_initializer().value() != start)
        notices.add("{} has no effect, since the weights '{}' have an initializer", field,
                    used.name());
    }
  }
}

void Model::check_settings() const {
  const proto::Model& spec = experiment_->root.model();
  if (spec.layer().empty()) reject("the model has no layer. Add some, or pass them with --model.");
  if (!LossScale::of(spec, placement_) && spec.amp().ByteSizeLong() > 0)
    notices_->add("amp's settings have no effect, since it is not enabled");
  note_idle_fields(
      spec,
      {"data_layout", "num_batches", "super_steps", "evaluation_frequency",
       "subgraph_communication", "enable_subgraph_topology", "subgraph_parent_grid_resources"},
      *notices_);
}

void Model::collect_metrics() {
  for (const proto::Metric& metric : experiment_->root.model().metric()) {
    in_context(experiment_->where(metric), [&] {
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
  Model next(*revised, fields_, placement_, *notices_);
  next.original_ = original_;
  next.revised_ = revised;
  *this = std::move(next);
}

Graph Model::build(const GraphRequest& request) {
  return GraphBuilder(*this, request, placement_, *notices_).build();
}

Graph Model::try_out(const GraphRequest& request, const Placement& placement) {
  Notices unseen;
  return GraphBuilder(*this, request, placement, unseen).build();
}

std::vector<const Weights*> Model::trained_weights() const {
  std::vector<const Weights*> trained;
  for (const auto& [key, used] : weights_.all()) {
    if (used.optimizer) trained.push_back(&used);
  }
  return trained;
}

std::vector<const Weights*> Model::weights_with_rates(const std::string& list) const {
  const Names names = words(list);
  for (const std::string& name : names) weights_.require_known(name);
  std::vector<const Weights*> chosen = trained_weights();
  std::erase_if(chosen, [&](const Weights* one) {
    return !one->has_rate() || (!names.empty() && std::ranges::count(names, one->name()) == 0);
  });
  return chosen;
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

RandomStream trainer_stream(const Experiment& experiment) {
  const RandomStream common = trainer_stream(experiment.root.trainer());
  if (experiment.trainer == 0 || experiment.root.trainer().random_init_trainers_identically())
    return common;
  return common.named(fmt::format("trainer{}", experiment.trainer));
}

RandomStream trainer_stream(const proto::Trainer& trainer) {
  return {static_cast<std::uint64_t>(or_default<Index>(trainer.random_seed(), 42))};
}

}  // namespace tilewise
