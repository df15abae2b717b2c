#include "lbann/model/graph_builder.hpp"

#include <ranges>

#include "base/text.hpp"
#include "lbann/layers/registry.hpp"
#include "lbann/model/devices.hpp"
#include "lbann/model/optimizers.hpp"
#include "lbann/model/scope.hpp"
#include "ops/convert.hpp"
#include "ops/parameter.hpp"
#include "ops/slice.hpp"
#include "transforms/gradients.hpp"

namespace tilewise {

GraphBuilder::GraphBuilder(const ModelDefinition& model, const GraphRequest& request,
                           const Placement& placement, Notices& notices)
    : model_(model),
      request_(request),
      placement_(placement),
      context_{model, placement, notices, Graph(placement.default_mesh()),
               WeightsTable(*model.experiment, notices)},
      loss_scale_(loss_scale_of(model.experiment->root.model(), placement)),
      outputs_(model.wiring.layers.size()),
      facts_(outputs_.size()),
      inputs_(outputs_.size()),
      evaluations_(outputs_.size(), 0),
      evaluated_(outputs_.size(), 0) {
  if (const auto& kfac = model.algorithm.kfac) context_.curvature.emplace(*kfac);
}

LoweredModel GraphBuilder::build() && {
  if (model_.uses(Device::gpu)) graph_.origins[0].device = Device::gpu;
  count_evaluations();
  for (const int number : model_.wiring.order) {
    in_context(model_.wiring.layers[number].place, [&] { lower_layer(number); });
  }
  model_.target ? output_target(*model_.target) : add_objective_and_updates();
  std::vector<Factor> factors;
  if (context_.curvature) factors = context_.curvature->factors();
  return {std::move(graph_), {std::move(context_.weights), std::move(facts_), std::move(factors)}};
}

void GraphBuilder::add_objective_and_updates() {
  const Experiment& experiment = *model_.experiment;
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
    for (const Weights* weights : context_.weights.trained())
      totals.push_back(stored_gradient(*weights));
    add_updates(totals, probe(totals), {});
    for (const Value total : totals) graph_.update(total, constant(graph_, 0, total.type()));
  } else {
    for (const Value result : results) graph_.output(result);
    if (request_.purpose == Purpose::curvature) {
      output_curvature(loss);
    } else if (request_.purpose != Purpose::evaluate) {
      add_backward_pass(loss, results[0]);
    }
  }
  show_layers(loss);
}

void GraphBuilder::output_target(const Target& target) {
  const int number = model_.wiring.find(target.layer);
  const Value value = shown(number, outputs_[number][0]);
  graph_.gathers_outputs = false;
  graph_.output(target.picks_classes ? argmax(value, {1}) : value);
}

void GraphBuilder::show_layers(Value objective) {
  const Wiring& wiring = model_.wiring;
  graph_.current_phase = Phase::forward;
  Values inputs;
  for (const std::string& name : request_.layers) {
    const int number = wiring.find(name);
    // Origins are the objective's, and then the layers' in the order of running.
    graph_.current_origin =
        1 + static_cast<int>(std::ranges::find(wiring.order, number) - wiring.order.begin());
    Values outputs;
    for (const Complex output : outputs_[number]) outputs.push_back(shown(number, output));
    if (request_.probe == LayerProbe::outputs) {
      for (const Value output : outputs) graph_.output(output);
    } else if (request_.probe == LayerProbe::slice) {
      Value middle = outputs_[number][0].im ? magnitude(outputs_[number][0]) : outputs[0];
      for (int axis = 2; axis < middle.rank() - 2; ++axis)
        middle = slice(middle, axis, {middle.extent(axis) / 2, middle.extent(axis) / 2 + 1});
      graph_.output(middle);
    } else if (request_.probe == LayerProbe::health) {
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
  const proto::Model& spec = model_.experiment->root.model();
  const auto count = [&](const ProtoMessage& user, const std::string& layer) {
    in_context(model_.experiment->where(user), [&] { ++evaluations_[model_.wiring.find(layer)]; });
  };
  for (const auto& term : spec.objective_function().layer_term()) count(term, term.layer());
  for (const auto& metric : spec.metric()) count(metric, metric.layer_metric().layer());
}

void GraphBuilder::lower_layer(int number) {
  const std::vector<WiredLayer>& layers = model_.wiring.layers;
  const WiredLayer& layer = layers[number];
  const Choice choice = choice_of(*layer.spec);
  const LayerKind& kind = layer_kind(choice);
  const Mesh mesh =
      mesh_of(model_.wiring, number, model_.grids[number], placement_, context_.notices);
  graph_.begin_origin(
      {layer.name, mesh, model_.devices[number], storage_of(*layer.spec, placement_)});

  ModelScope scope(context_, layer, mesh);
  scope.graph = &graph_;
  scope.name = layer.name;
  scope.type = parse_type(layer.spec->datatype());
  scope.type.is_complex |= kind.numbers == Numbers::always_complex;
  scope.dtype = scope.type.arithmetic();
  scope.is_frozen = layer.is_frozen || std::ranges::count(request_.frozen, layer.name) > 0;
  scope.batch = request_.batch;
  scope.whole_batch = request_.whole_batch.value_or(request_.batch);
  scope.child_grids = select(model_.grids, layer.children);
  scope.cuts_contraction =
      !placement_.split && layer.spec->parallel_strategy().contraction_groups() > 1;
  scope.is_training = request_.is_training;
  scope.children = std::max(count_of(layer.children) + evaluations_[number], 1);
  if (layer.hint) {
    scope.hint = output_of(*layer.hint, 0).re.sample_shape();
    scope.hint_spec = layers[*layer.hint].spec;
    scope.hint_inputs = inputs_[*layer.hint];
  }
  std::vector<Complex> parents;
  for (const int parent : layer.parents) {
    const std::vector<int>& siblings = layers[parent].children;
    const auto place = static_cast<int>(std::ranges::find(siblings, number) - siblings.begin());
    Complex input = each_part(across_edge(parent, output_of(parent, place), scope.type.stored),
                              [&](Value part) { return convert(part, scope.dtype); });
    // A copy has a gradient of its own, apart from those of the parent's other children.
    const bool is_copied = request_.probe == LayerProbe::error_signals;
    const Value seen = inputs_[number].emplace_back(is_copied ? interleaved(input) * 1 : input.re);
    if (is_copied) input = input.im ? parts_of(seen) : Complex{seen};
    parents.push_back(input);
  }

  outputs_[number] = scope.lower(kind, parents);
  for (const auto [re, im] : outputs_[number]) {
    ensure(re.rank() > 1 && re.extent(0) == request_.batch, "a layer lost its sample axis");
    graph_.hints[re.id()].is_batch = true;
    if (im) graph_.hints[im.id()].is_batch = true;
    scope.facts.is_complex = static_cast<bool>(im);
    scope.facts.outputs.push_back(
        {re.dtype(), im ? joined(re.sample_shape(), {2}) : re.sample_shape()});
  }
  graph_.origins.back().output = outputs_[number][0].re.id();
  facts_[number] = std::move(scope.facts);
}

Complex GraphBuilder::output_of(int layer, int child) const {
  return outputs_[layer].size() == 1 ? outputs_[layer][0] : outputs_[layer][child];
}

Complex GraphBuilder::across_edge(int parent, Complex z, DType to) const {
  const DType from = parse_type(model_.wiring.layers[parent].spec->datatype()).stored;
  if (placement_.storage || from == to) return z;
  for (const DType type : {from, to}) {
    if (is_narrow(type)) z = each_part(z, [&](Value part) { return rounded(part, type); });
  }
  return z;
}

Value GraphBuilder::evaluate(const std::string& layer) {
  const int number = model_.wiring.find(layer);
  const auto [value, imaginary] =
      output_of(number, count_of(model_.wiring.layers[number].children) + evaluated_[number]++);
  if (imaginary)
    reject(
        "an objective term or metric must be real, but layer '{}' is complex. Put Abs or Real "
        "after it.",
        layer);
  if (value.sample_size() != 1) {
    reject(
        "an objective term or metric needs one number per sample, but layer '{}' gives {}. "
        "Put a loss or a reduction after it.",
        layer, format_shape(value.sample_shape()));
  }
  return total_of(convert(value, DType::f64)) / static_cast<double>(request_.batch);
}

Value GraphBuilder::layer_terms() {
  const Experiment& experiment = *model_.experiment;
  const proto::ObjectiveFunction& spec = experiment.root.model().objective_function();
  Value total = constant(graph_, 0, {DType::f64, {}});
  for (const auto& term : spec.layer_term()) {
    const Value mean = in_context(experiment.where(term), [&] { return evaluate(term.layer()); });
    total = multiply_add(mean, or_default(term.scale_factor(), 1), total);
  }
  return total;
}

Value GraphBuilder::penalty() {
  const Experiment& experiment = *model_.experiment;
  for (const auto& term : experiment.root.model().objective_function().l2_weight_regularization()) {
    for (const std::string& name : term.weights()) {
      in_context(experiment.where(term), [&] { context_.weights.require_known(name); });
    }
  }
  Value total = constant(graph_, 0, {DType::f64, {}});
  for (const auto& [name, weights] : context_.weights.all()) {
    if (penalty_factor(weights) == 0) continue;
    work_on(weights);
    const Value squares = total_of(square(context_.variable_of(weights)));
    graph_.current_origin = 0;
    total = multiply_add(squares, penalty_factor(weights) / 2, total);
  }
  return total;
}

double GraphBuilder::penalty_factor(const Weights& weights) const {
  double factor = 0;
  for (const auto& term :
       model_.experiment->root.model().objective_function().l2_weight_regularization()) {
    if (term.weights().empty() || std::ranges::count(term.weights(), weights.name()) > 0) {
      factor += or_default(term.scale_factor(), 1);
    }
  }
  return factor;
}

LoweredModel lower_model(const ModelDefinition& model, const GraphRequest& request,
                         const Placement& placement, Notices& notices) {
  return GraphBuilder(model, request, placement, notices).build();
}

}  // namespace tilewise
