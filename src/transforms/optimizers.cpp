#include "transforms/optimizers.hpp"

#include "ops/convert.hpp"
#include "ops/map.hpp"
#include "ops/parameter.hpp"
#include "ops/reduce.hpp"

namespace tilewise {
namespace {

/// One step for one weights object, and the variables that go with it.
class OptimizerStep {
 public:
  OptimizerStep(std::string name, Value weights, Value gradient, Value rate, Value rate_factor)
      : name_(std::move(name)), w_(weights), g_(gradient), rate_(rate), rate_factor_(rate_factor) {}

  Value operator()(const Sgd& config) const {
    const Value step = narrow(-scaled(rate_));
    Value direction = g_;
    if (config.momentum != 0) {
      const Value momentum = narrow(scalar("momentum", config.momentum));
      const Value velocity = tensor("velocity");
      direction = multiply_add(momentum, velocity, g_);
      set(velocity, direction);
      if (config.nesterov) direction = multiply_add(momentum, direction, g_);
    }
    return multiply_add(step, direction, w_);
  }

  Value operator()(const Adagrad& config) const {
    const Value squares = tensor("squares");
    return over_root(set(squares, multiply_add(g_, g_, squares)), config.eps);
  }

  Value operator()(const RmsProp& config) const {
    return over_root(average("squares", scalar("decay_rate", config.decay_rate), square(g_), {}),
                     config.eps);
  }

  Value operator()(const Adam& config) const {
    // An entry whose gradient is not finite is left as it is, with its moments.
    const Value is_finite = map("IsFinite", {g_});
    const auto [correction, direction] = moments(
        config, config.eps_after_correction ? Eps::after_correction : Eps::plain, is_finite);
    const Value rate = scaled(rate_);
    Value decayed = w_;
    if (config.weight_decay != 0)
      decayed = multiply_add(narrow(-(rate * scalar("weight_decay", config.weight_decay))), w_, w_);
    return where(is_finite, multiply_add(narrow(-(rate * correction)), direction, decayed), w_);
  }

  /// The rate itself descends, along the last step's effect on the objective.
  Value operator()(const HypergradientAdam& config) const {
    const Value last_step = tensor("last_step");
    const Value slope = total_of(g_ * last_step);
    const Value rate =
        set(rate_,
            multiply_add(scalar("hyper_learning_rate", config.hyper_learning_rate), slope, rate_));
    const auto [correction, direction] = moments(config, Eps::also_in_gradient, {});
    return multiply_add(narrow(-scaled(rate)), set(last_step, narrow(correction) * direction), w_);
  }

 private:
  enum class Eps : std::uint8_t { plain, after_correction, also_in_gradient };

  /// Adam's correction for its start, and the direction that this scales.
  template <class Config>
  std::pair<Value, Value> moments(const Config& config, Eps use, Value is_wanted) const {
    const Value beta1 = scalar("beta1", config.beta1);
    const Value beta2 = scalar("beta2", config.beta2);
    const Value eps = scalar("eps", config.eps);
    const Value steps = scalar("steps", 0);
    const Value t = set(steps, steps + 1);
    const Value maturity = map("Sqrt", {1 - map("Pow", {beta2, t})});
    const Value correction = maturity / (1 - map("Pow", {beta1, t}));
    const Value floor = narrow(use == Eps::after_correction ? eps * maturity : eps);
    const Value g = use == Eps::also_in_gradient ? g_ + floor : g_;
    const Value m = average("moment1", beta1, g, is_wanted);
    const Value v = average("moment2", beta2, square(g), is_wanted);
    return {correction, m / (map("Sqrt", {v}) + floor)};
  }

  /// Moves a running mean, where `is_wanted` holds if there is one.
  Value average(std::string_view what, Value decay, Value latest, Value is_wanted) const {
    const Value old = tensor(what);
    const Value blend = multiply_add(narrow(decay), old, narrow(1 - decay) * latest);
    return set(old, is_wanted ? where(is_wanted, blend, old) : blend);
  }

  /// With an `eps` of 0, an entry that has had no gradient yet stays as it is.
  Value over_root(Value squares, double eps) const {
    const Value direction =
        where(map("Equal", {g_, 0}), 0, g_ / (map("Sqrt", {squares}) + narrow(scalar("eps", eps))));
    return multiply_add(narrow(-scaled(rate_)), direction, w_);
  }

  Value scaled(Value rate) const { return rate_factor_ ? rate * rate_factor_ : rate; }
  /// A number for each weight, which starts at 0.
  Value tensor(std::string_view what) const { return declare(what, w_.type(), 0); }
  Value scalar(std::string_view what, double initial) const {
    return declare(what, {DType::f64, {}}, initial);
  }
  /// A scalar in the weights' type. Arithmetic on scalars comes first, so that it keeps its digits.
  Value narrow(Value scalar) const { return convert(scalar, w_.dtype()); }

  Value declare(std::string_view what, const Type& type, double initial) const {
    return variable(w_.graph(), fmt::format("{} {}", name_, what), type, initial, {.like = name_});
  }

  static Value set(Value state, Value next) {
    state.graph().update(state, next);
    return next;
  }

  std::string name_;
  Value w_;
  Value g_;
  Value rate_;
  Value rate_factor_;
};

}  // namespace

Value learning_rate(const OptimizerOptions& optimizer, const std::string& name, Graph& graph) {
  return variable(graph, rate_of(name), {DType::f64, {}}, optimizer.learning_rate, {.like = name});
}

Value optimize(const OptimizerOptions& optimizer, const std::string& name, Value weights,
               Value gradient, Value rate, Value rate_factor) {
  if (!rate) rate = learning_rate(optimizer, name, weights.graph());
  return std::visit(OptimizerStep(name, weights, gradient, rate, rate_factor), optimizer.rule);
}

}  // namespace tilewise
