#include "lbann/model/gradient_callbacks.hpp"
#include "lbann/model/graph_builder.hpp"
#include "lbann/model/optimizers.hpp"
#include "ops/convert.hpp"
#include "ops/gather.hpp"
#include "ops/parameter.hpp"
#include "transforms/gradients.hpp"

namespace tilewise {

// The graph builder's backward pass and updates.

Value GraphBuilder::stored_gradient(const Weights& weights) {
  work_on(weights);
  return variable(graph_, weights.name() + std::string(gradient_suffix), weights.type, 0,
                  {.like = weights.name()});
}

void GraphBuilder::add_backward_pass(Value loss, Value objective) {
  const std::vector<const Weights*> trained = context_.weights.trained();
  Values targets;
  for (const Weights* weights : trained) targets.push_back(context_.variable_of(*weights));
  const Values scaled = gradients(loss_scale_ ? loss * loss_scale_->factor(graph_) : loss, targets);
  graph_.current_phase = Phase::update;
  Values found;
  for (int i = 0; i < count_of(trained); ++i) {
    work_on(*trained[i]);
    found.push_back(unscaled(scaled[i]));
  }
  if (request_.purpose == Purpose::train) {
    add_updates(found, probe(scaled), objective);
    for (const auto& [name, next] : context_.statistics)
      graph_.update(context_.variables.at(name), next);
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
  return factor == 0 ? gradient : multiply_add(context_.variable_of(weights), factor, gradient);
}

Value GraphBuilder::unscaled(Value gradient) {
  if (!loss_scale_) return gradient;
  Value& factor = unscaling_[gradient.dtype()];
  if (!factor) factor = convert(1 / loss_scale_->factor(graph_), gradient.dtype());
  return gradient * factor;
}

Value GraphBuilder::probe(const Values& weight_gradients) {
  const std::vector<const Weights*> trained = context_.weights.trained();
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

bool GraphBuilder::is_frozen(const Weights& weights) const {
  return std::ranges::find_first_of(weights.layers, request_.frozen) != weights.layers.end();
}

void GraphBuilder::output_curvature(Value loss) {
  if (!context_.curvature) return;
  const Term scale = loss_scale_ ? Term(loss_scale_->factor(graph_)) : Term(1);
  context_.curvature->output_factors(loss * scale, scale,
                                     std::bind_front(&GraphBuilder::work_on, this));
}

void GraphBuilder::add_updates(Values weight_gradients, Value overflow_probe, Value objective) {
  const std::vector<const Weights*> trained = context_.weights.trained();
  std::vector<int> order = axis_range(0, count_of(trained));
  std::ranges::stable_sort(order, {}, [&](int i) { return weight_gradients[i].id(); });
  Values values;
  for (int i = 0; i < count_of(trained); ++i) {
    work_on(*trained[i]);
    values.push_back(context_.variable_of(*trained[i]));
    if (is_frozen(*trained[i])) weight_gradients[i] = constant(graph_, 0, trained[i]->type);
  }
  const Values rate_factors =
      run_gradient_callbacks(*model_.experiment, context_.weights, values, weight_gradients,
                             [&](int i) { work_on(*trained[i]); });
  std::map<std::string, Value> by_name;
  std::map<std::string, Value> rates;
  for (int i = 0; i < count_of(trained); ++i) {
    const std::string& name = trained[i]->name();
    work_on(*trained[i]);
    by_name[name] = weight_gradients[i];
    rates[name] = learning_rate(options_of(*trained[i]->optimizer), name, graph_);
  }
  if (context_.curvature)
    context_.curvature->precondition(by_name, rates, std::bind_front(&GraphBuilder::work_on, this));

  const int first = count_of(graph_.updates);
  std::vector<const Weights*> owners(first);
  graph_.current_origin = 0;
  const Value is_sound = objective ? map("IsFinite", {objective}) : Value();
  const Value is_sound_float = objective ? convert(is_sound, DType::f32) : Value();
  // Updates go in the order in which the all-reduces started, so that the later ones overlap with
  // them.
  for (const int i : order) {
    const Weights& weights = *trained[i];
    if (is_frozen(weights)) continue;
    const Value gradient = with_penalty(weights, by_name.at(weights.name()));
    const Value old = values[i];
    if (weights.sparse_rate) {
      graph_.update(old,
                    add_sparsely(old, by_name.at(weights.name()), -*weights.sparse_rate,
                                 objective ? is_sound : constant(graph_, 1, {DType::f64, {}})));
    } else {
      const Value next = optimize(options_of(*weights.optimizer), weights.name(), old, gradient,
                                  rates.at(weights.name()), rate_factors[i]);
      // The weights that gave a bad objective are needed to find its cause.
      graph_.update(
          old, objective ? where(old.dtype() == DType::f32 ? is_sound_float : is_sound, next, old)
                         : next);
    }
    owners.resize(graph_.updates.size(), &weights);
  }
  if (overflow_probe && loss_scale_)
    loss_scale_->guard_updates(overflow_probe, first, [&](int i) { work_on(*owners[i]); });
}

}  // namespace tilewise
