#include "model/graph_builder.hpp"

#include <ranges>

#include "base/text.hpp"
#include "layers/registry.hpp"
#include "model/devices.hpp"
#include "model/gradient_callbacks.hpp"
#include "model/optimizers.hpp"
#include "ops/convert.hpp"
#include "ops/gradients.hpp"
#include "ops/parameter.hpp"
#include "ops/slice.hpp"

namespace tilewise {
namespace {

Value counter(Graph& graph, std::string_view name) {
  return input(graph, std::string(name), {DType::f64, {}});
}

}  // namespace

/// Serves one layer's requests.
class GraphBuilder::Scope final : public LayerScope {
 public:
  Scope(GraphBuilder& builder, const WiredLayer& layer, const Mesh& mesh)
      : builder_(builder), model_(builder.model_), layer_(layer), mesh_(mesh) {}

  Value weights(const WeightsSlot& slot) override {
    const std::string name =
        next_slot_ < layer_.spec->weights_size() ? layer_.spec->weights(next_slot_) : "";
    ++next_slot_;
    const Weights& found = model_.weights_.use(name, slot, layer_, dtype);
    facts.weights.push_back(found.name());
    const auto updated = builder_.statistics_.find(found.name());
    const Value stored =
        updated != builder_.statistics_.end() ? updated->second : builder_.variable_of(found);
    const Value value = reshape(convert(stored, dtype), slot.shape);
    given_[value.id()] = &found;
    return value;
  }

  void skip_weights(std::string_view reason) override {
    if (next_slot_ >= layer_.spec->weights_size()) return;
    notices().add("layer '{}' does not use the weights '{}', since {}", layer_.name,
                  layer_.spec->weights(next_slot_++), reason);
  }

  void update(Value statistics, Value next) override {
    const Weights& target = *given_.at(statistics.id());
    builder_.statistics_[target.name()] =
        convert(reshape(next, target.type.shape), target.type.dtype);
  }

  Value data(const std::string& field) override {
    const auto found = model_.fields_.find(field);
    if (found == model_.fields_.end()) {
      reject("the data has no field '{}'. Set data_field to one of \"{}\", or change the reader.",
             field, fmt::join(std::views::keys(model_.fields_), "\", \""));
    }
    return tilewise::input(*graph, field, batch_of(found->second));
  }

  Value random(Value like, Variate variate) override {
    const RandomStream stream =
        trainer_stream(model_.experiment_.root.trainer()).named("layer").named(layer_.name);
    return tilewise::random(like, stream, variate, counter(*graph, step_input), first_sample());
  }

  Value first_sample() override {
    return whole_batch > batch ? counter(*graph, first_sample_input)
                               : constant(*graph, 0, {DType::f64, {}});
  }

  Value sample_groups(Value x, Index size) override {
    const Index shares = split_by_name(mesh_, x.shape()).mesh.sample;
    if (size >= shares) return {};
    notices().add(
        "batch normalization uses statistics of groups of {} rank(s), as the file asks, so "
        "results depend on the split",
        size);
    // The bounds are those of `even_piece`.
    const Type table{DType::f64, {batch, ceil_div(shares, size)}};
    const Value sample = iota(*graph, table, 0);
    const Value group = iota(*graph, table, 1);
    const auto bound = [&](Value index) {
      return map("Floor",
                 {index * static_cast<double>(size * batch) / static_cast<double>(shares)});
    };
    return convert(
        map("LessEqual", {bound(group), sample}) * map("Less", {sample, bound(group + 1)}), dtype);
  }

  Notices& notices() override { return builder_.notices_; }
  void describe(std::string line) override { facts.details.push_back(std::move(line)); }

  void require_all_weights_used() const {
    if (next_slot_ < layer_.spec->weights_size()) {
      reject("it lists {} weights, but has a use for {}. Remove '{}' from its 'weights'.",
             layer_.spec->weights_size(), next_slot_, layer_.spec->weights(next_slot_));
    }
  }

  LayerFacts facts;

 private:
  GraphBuilder& builder_;
  Model& model_;
  const WiredLayer& layer_;
  Mesh mesh_;
  int next_slot_ = 0;
  std::map<ValueId, const Weights*> given_;
};

GraphBuilder::GraphBuilder(Model& model, const GraphRequest& request, const Placement& placement,
                           Notices& notices)
    : model_(model),
      request_(request),
      placement_(placement),
      notices_(notices),
      graph_(placement.default_mesh()),
      loss_scale_(LossScale::of(model.experiment_.root.model(), placement)),
      outputs_(model.wiring_.layers.size()),
      inputs_(outputs_.size()),
      evaluations_(outputs_.size(), 0),
      evaluated_(outputs_.size(), 0) {}

Graph GraphBuilder::build() && {
  const Experiment& experiment = model_.experiment_;
  if (model_.uses(Device::gpu)) graph_.origins[0].device = Device::gpu;
  count_evaluations();
  for (const int number : model_.wiring_.order) {
    in_context(model_.wiring_.layers[number].place, [&] { lower_layer(number); });
  }
  if (model_.target_) {
    output_target(*model_.target_);
    return std::move(graph_);
  }
  graph_.current_origin = 0;
  const Value loss = layer_terms();
  Values results = {loss + penalty()};
  for (const proto::Metric& metric : experiment.root.model().metric()) {
    const auto& spec = metric.layer_metric();
    const Value mean = in_context(experiment.where(metric), [&] { return evaluate(spec.layer()); });
    results.push_back(spec.unit() == "%" ? mean * 100 : mean);
  }
  if (request_.purpose == Purpose::apply) {
    graph_.current_phase = Phase::update;
    Values totals;
    for (const Weights* weights : model_.trained_weights())
      totals.push_back(stored_gradient(*weights));
    add_updates(totals, probe(totals), {});
    for (const Value total : totals) graph_.update(total, constant(graph_, 0, total.type()));
  } else {
    for (const Value result : results) graph_.output(result);
    if (request_.purpose != Purpose::evaluate) add_backward_pass(loss, results[0]);
  }
  show_layers(loss);
  return std::move(graph_);
}

void GraphBuilder::output_target(const Target& target) {
  const Value value = outputs_[model_.wiring_.find(target.layer)][0];
  graph_.gathers_outputs = false;
  graph_.output(target.picks_classes ? argmax(value, {1}) : value);
}

void GraphBuilder::show_layers(Value objective) {
  const Wiring& wiring = model_.wiring_;
  graph_.current_phase = Phase::forward;
  Values inputs;
  for (const std::string& name : request_.layers) {
    const int number = wiring.find(name);
    // Origins are the objective's, and then the layers' in the order of running.
    graph_.current_origin =
        1 + static_cast<int>(std::ranges::find(wiring.order, number) - wiring.order.begin());
    const Values& outputs = outputs_[number];
    if (request_.look == Look::outputs) {
      for (const Value output : outputs) graph_.output(output);
    } else if (request_.look == Look::slice) {
      Value shown = outputs[0];
      for (int axis = 2; axis < shown.rank() - 2; ++axis)
        shown = slice(shown, axis, {shown.extent(axis) / 2, shown.extent(axis) / 2 + 1});
      graph_.output(shown);
    } else if (request_.look == Look::health) {
      Value total = constant(graph_, 0, {outputs[0].dtype(), {request_.batch, 1}});
      for (const Value output : outputs)
        total = total + reshape_samples(sum(output * 0, output.feature_axes()), {1});
      graph_.output(total);
    } else {
      inputs = joined(std::move(inputs), inputs_[number]);
    }
  }
  graph_.current_origin = 0;
  if (inputs.empty()) return;
  for (const Value signal : gradients(objective * share_of_batch(), inputs)) graph_.output(signal);
}

void GraphBuilder::count_evaluations() {
  const proto::Model& spec = model_.experiment_.root.model();
  const auto count = [&](const ProtoMessage& user, const std::string& layer) {
    in_context(model_.experiment_.where(user), [&] { ++evaluations_[model_.wiring_.find(layer)]; });
  };
  for (const auto& term : spec.objective_function().layer_term()) count(term, term.layer());
  for (const auto& metric : spec.metric()) count(metric, metric.layer_metric().layer());
}

void GraphBuilder::lower_layer(int number) {
  const std::vector<WiredLayer>& layers = model_.wiring_.layers;
  const WiredLayer& layer = layers[number];
  const Choice choice = choice_of(*layer.spec);
  const LayerKind& kind = layer_kind(choice);
  const Mesh mesh = mesh_of(model_.wiring_, number, model_.grids_[number], placement_, notices_);
  graph_.begin_origin(
      {layer.name, mesh, model_.devices_[number], storage_of(*layer.spec, placement_)});

  Scope scope(*this, layer, mesh);
  scope.graph = &graph_;
  scope.dtype = parse_dtype(layer.spec->datatype());
  scope.batch = request_.batch;
  scope.whole_batch = request_.whole_batch.value_or(request_.batch);
  scope.child_grids = select(model_.grids_, layer.children);
  scope.cuts_contraction =
      !placement_.split && layer.spec->parallel_strategy().contraction_groups() > 1;
  scope.is_training = request_.is_training;
  scope.children = std::max(count_of(layer.children) + evaluations_[number], 1);
  if (layer.hint) scope.hint = output_of(*layer.hint, 0).sample_shape();
  for (const int parent : layer.parents) {
    const std::vector<int>& siblings = layers[parent].children;
    const auto place = static_cast<int>(std::ranges::find(siblings, number) - siblings.begin());
    const Value input = convert(output_of(parent, place), scope.dtype);
    // A copy has a gradient of its own, apart from those of the parent's other children.
    scope.all_inputs.push_back(request_.look == Look::error_signals ? input * 1 : input);
    scope.input_names.push_back(layers[parent].name);
  }

  inputs_[number] = scope.all_inputs;
  outputs_[number] = kind.lower(scope, *choice.settings);
  scope.require_all_weights_used();
  for (const Value output : outputs_[number]) {
    ensure(output.rank() > 1 && output.extent(0) == request_.batch, "a layer lost its sample axis");
    graph_.hints[output.id()].is_batch = true;
    scope.facts.outputs.push_back({output.dtype(), output.sample_shape()});
  }
  graph_.origins.back().output = outputs_[number][0].id();
  model_.facts_[number] = std::move(scope.facts);
}

Value GraphBuilder::output_of(int layer, int child) const {
  return outputs_[layer].size() == 1 ? outputs_[layer][0] : outputs_[layer][child];
}

Value GraphBuilder::evaluate(const std::string& layer) {
  const int number = model_.wiring_.find(layer);
  const Value value =
      output_of(number, count_of(model_.wiring_.layers[number].children) + evaluated_[number]++);
  if (value.sample_size() != 1) {
    reject(
        "an objective term or metric needs one number per sample, but layer '{}' gives {}. "
        "Put a loss or a reduction after it.",
        layer, format_shape(value.sample_shape()));
  }
  return total_of(convert(value, DType::f64)) / static_cast<double>(request_.batch);
}

Value GraphBuilder::layer_terms() {
  const Experiment& experiment = model_.experiment_;
  const proto::ObjectiveFunction& spec = experiment.root.model().objective_function();
  Value total = constant(graph_, 0, {DType::f64, {}});
  for (const auto& term : spec.layer_term()) {
    const Value mean = in_context(experiment.where(term), [&] { return evaluate(term.layer()); });
    total = multiply_add(mean, or_default(term.scale_factor(), 1), total);
  }
  return total;
}

Value GraphBuilder::penalty() {
  const Experiment& experiment = model_.experiment_;
  for (const auto& term : experiment.root.model().objective_function().l2_weight_regularization()) {
    for (const std::string& name : term.weights()) {
      in_context(experiment.where(term), [&] { model_.weights_.require_known(name); });
    }
  }
  Value total = constant(graph_, 0, {DType::f64, {}});
  for (const auto& [name, weights] : model_.weights_.all()) {
    if (penalty_factor(weights) == 0) continue;
    work_on(weights);
    const Value squares = total_of(square(variable_of(weights)));
    graph_.current_origin = 0;
    total = multiply_add(squares, penalty_factor(weights) / 2, total);
  }
  return total;
}

double GraphBuilder::penalty_factor(const Weights& weights) const {
  double factor = 0;
  for (const auto& term :
       model_.experiment_.root.model().objective_function().l2_weight_regularization()) {
    if (term.weights().empty() || std::ranges::count(term.weights(), weights.name()) > 0) {
      factor += or_default(term.scale_factor(), 1);
    }
  }
  return factor;
}

Value GraphBuilder::variable_of(const Weights& weights) {
  Value& value = variables_[weights.name()];
  if (value) return value;
  origins_[weights.name()] = graph_.current_origin;
  const bool is_sharded =
      weights.spec.sharded() || (placement_.shards_all_weights && weights.is_learned);
  return value = variable(graph_, weights.name(), weights.type, 0, {.is_sharded = is_sharded});
}

Value GraphBuilder::stored_gradient(const Weights& weights) {
  work_on(weights);
  return variable(graph_, weights.name() + std::string(gradient_suffix), weights.type, 0,
                  {.like = weights.name()});
}

void GraphBuilder::add_backward_pass(Value loss, Value objective) {
  const std::vector<const Weights*> trained = model_.trained_weights();
  Values targets;
  for (const Weights* weights : trained) targets.push_back(variable_of(*weights));
  const Values scaled = gradients(loss_scale_ ? loss * loss_scale_->factor(graph_) : loss, targets);
  graph_.current_phase = Phase::update;
  Values found;
  for (int i = 0; i < count_of(trained); ++i) {
    work_on(*trained[i]);
    found.push_back(unscaled(scaled[i]));
  }
  if (request_.purpose == Purpose::train) {
    add_updates(found, probe(scaled), objective);
    for (const auto& [name, next] : statistics_) graph_.update(variables_.at(name), next);
    return;
  }
  for (int i = 0; i < count_of(trained); ++i) {
    if (request_.purpose == Purpose::differentiate) {
      graph_.output(with_penalty(*trained[i], found[i]));
    } else {
      const Value total = stored_gradient(*trained[i]);
      graph_.update(total, multiply_add(found[i], share_of_batch(), total));
    }
  }
}

double GraphBuilder::share_of_batch() const {
  return static_cast<double>(request_.batch) /
         static_cast<double>(request_.whole_batch.value_or(request_.batch));
}

Value GraphBuilder::with_penalty(const Weights& weights, Value gradient) {
  work_on(weights);
  const double factor = penalty_factor(weights);
  return factor == 0 ? gradient : multiply_add(variable_of(weights), factor, gradient);
}

Value GraphBuilder::unscaled(Value gradient) {
  if (!loss_scale_) return gradient;
  Value& factor = unscaling_[gradient.dtype()];
  if (!factor) factor = convert(1 / loss_scale_->factor(graph_), gradient.dtype());
  return gradient * factor;
}

Value GraphBuilder::probe(const Values& weight_gradients) {
  const std::vector<const Weights*> trained = model_.trained_weights();
  Value total;
  for (int i = 0; loss_scale_ && i < count_of(trained); ++i) {
    work_on(*trained[i]);
    // Finite entries give 0, so their sum cannot overflow.
    const Value own = total_of(weight_gradients[i] * 0);
    graph_.current_origin = 0;
    total = total ? total + own : own;
  }
  return total;
}

void GraphBuilder::add_updates(Values weight_gradients, Value overflow_probe, Value objective) {
  const std::vector<const Weights*> trained = model_.trained_weights();
  std::vector<int> order = axis_range(0, count_of(trained));
  std::ranges::stable_sort(order, {}, [&](int i) { return weight_gradients[i].id(); });
  run_gradient_callbacks(model_, weight_gradients, [&](int i) { work_on(*trained[i]); });
  const int first = count_of(graph_.updates);
  std::vector<const Weights*> owners(first);
  graph_.current_origin = 0;
  const Value is_sound = objective ? map("IsFinite", {objective}) : Value();
  const Value is_sound_float = objective ? convert(is_sound, DType::f32) : Value();
  // The gradients that set off first arrive first, and the rest can travel during their updates.
  for (const int i : order) {
    const Weights& weights = *trained[i];
    const Value gradient = with_penalty(weights, weight_gradients[i]);
    const Value old = variable_of(weights);
    const Value next = optimize(*weights.optimizer, weights.name(), old, gradient);
    // The weights that gave a bad objective are needed to find its cause.
    graph_.update(old, objective
                           ? where(old.dtype() == DType::f32 ? is_sound_float : is_sound, next, old)
                           : next);
    owners.resize(graph_.updates.size(), &weights);
  }
  if (overflow_probe && loss_scale_)
    loss_scale_->guard_updates(overflow_probe, first, [&](int i) { work_on(*owners[i]); });
}

}  // namespace tilewise
