#include "model/optimizers.hpp"

#include "ops/convert.hpp"
#include "ops/map.hpp"
#include "ops/parameter.hpp"

namespace tilewise {
namespace {

/// The variables that go with one weights object.
class OptimizerState {
 public:
  OptimizerState(std::string name, Value weights) : name_(std::move(name)), weights_(weights) {}

  /// A number for each weight, which starts at 0.
  Value tensor(std::string_view what) const { return declare(what, weights_.type(), 0); }
  /// A double.
  Value scalar(std::string_view what, double initial) const {
    return declare(what, {DType::f64, {}}, initial);
  }
  /// A scalar in the weights' type. Arithmetic on scalars comes first, so that it keeps its digits.
  Value narrow(Value scalar) const { return convert(scalar, weights_.dtype()); }

 private:
  Value declare(std::string_view what, const Type& type, double initial) const {
    return variable(weights_.graph(), fmt::format("{} {}", name_, what), type, initial,
                    {.like = name_});
  }

  std::string name_;
  Value weights_;
};

Value sgd(const proto::Optimizer::SGD& config, const OptimizerState& state, Value w, Value g) {
  const Value step = state.narrow(-state.scalar("learning_rate", config.learn_rate()));
  Value direction = g;
  if (config.momentum() != 0) {
    const Value momentum = state.narrow(state.scalar("momentum", config.momentum()));
    const Value velocity = state.tensor("velocity");
    direction = multiply_add(momentum, velocity, g);
    w.graph().update(velocity, direction);
    if (config.nesterov()) direction = multiply_add(momentum, direction, g);
  }
  return multiply_add(step, direction, w);
}

Value adam(const proto::Optimizer::Adam& config, const OptimizerState& state, Value w, Value g) {
  Graph& graph = w.graph();
  const Value rate = state.scalar("learning_rate", config.learn_rate());
  const Value beta1 = state.scalar("beta1", config.beta1());
  const Value beta2 = state.scalar("beta2", config.beta2());
  const Value eps = state.narrow(state.scalar("eps", config.eps()));
  const Value steps = state.scalar("steps", 0);
  const Value t = steps + 1;
  graph.update(steps, t);
  const Value correction = map("Sqrt", {1 - map("Pow", {beta2, t})}) / (1 - map("Pow", {beta1, t}));

  // An entry whose gradient is not finite is left as it is, with its moments.
  const Value is_finite = map("IsFinite", {g});
  const auto moment = [&](std::string_view what, Value beta, Value latest) {
    const Value old = state.tensor(what);
    const Value blend = multiply_add(state.narrow(beta), old, state.narrow(1 - beta) * latest);
    const Value next = where(is_finite, blend, old);
    graph.update(old, next);
    return next;
  };
  const Value m = moment("moment1", beta1, g);
  const Value v = moment("moment2", beta2, square(g));
  Value decayed = w;
  if (config.adamw_weight_decay() != 0) {
    const Value decay = state.scalar("weight_decay", config.adamw_weight_decay());
    decayed = multiply_add(state.narrow(-(rate * decay)), w, w);
  }
  const Value next =
      multiply_add(state.narrow(-(rate * correction)), m / (map("Sqrt", {v}) + eps), decayed);
  return where(is_finite, next, w);
}

}  // namespace

void check_optimizer(const proto::Optimizer& optimizer, Notices& notices) {
  const Choice choice = choice_of(optimizer);
  if (choice && !optimizer.has_no_optimizer() && !optimizer.has_sgd() && !optimizer.has_adam()) {
    refuse(fmt::format("the optimizer '{}'", choice.name), "Use sgd or adam.");
  }
  if (!optimizer.has_adam()) return;
  const proto::Optimizer::Adam& config = optimizer.adam();
  for (const double beta : {config.beta1(), config.beta2()}) {
    if (!(0 <= beta && beta < 1)) reject("adam has a beta of {}. Use one from 0 to below 1.", beta);
  }
  if (config.beta2() == 0 || config.eps() == 0) {
    notices.add("adam's unset fields are 0; the usual ones are beta1: 0.9 beta2: 0.999 eps: 1e-8");
  }
}

Value optimize(const proto::Optimizer& optimizer, const std::string& name, Value weights,
               Value gradient) {
  const OptimizerState state(name, weights);
  if (optimizer.has_sgd()) return sgd(optimizer.sgd(), state, weights, gradient);
  return adam(optimizer.adam(), state, weights, gradient);
}

}  // namespace tilewise
