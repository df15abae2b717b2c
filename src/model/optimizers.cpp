#include "model/optimizers.hpp"

#include "ops/convert.hpp"
#include "ops/map.hpp"
#include "ops/parameter.hpp"
#include "ops/reduce.hpp"

namespace tilewise {
namespace {

using proto::Optimizer;

/// One step for one weights object, and the variables that go with it.
class Descent {
 public:
  Descent(std::string name, Value weights, Value gradient, Value rate, Value rate_factor)
      : name_(std::move(name)), w_(weights), g_(gradient), rate_(rate), rate_factor_(rate_factor) {}

  Value sgd(const Optimizer::SGD& config) const {
    const Value step = narrow(-scaled(rate_));
    Value direction = g_;
    if (config.momentum() != 0) {
      const Value momentum = narrow(scalar("momentum", config.momentum()));
      const Value velocity = tensor("velocity");
      direction = multiply_add(momentum, velocity, g_);
      set(velocity, direction);
      if (config.nesterov()) direction = multiply_add(momentum, direction, g_);
    }
    return multiply_add(step, direction, w_);
  }

  Value adagrad(const Optimizer::AdaGrad& config) const {
    const Value squares = tensor("squares");
    return over_root(set(squares, multiply_add(g_, g_, squares)), config.eps());
  }

  Value rmsprop(const Optimizer::RMSprop& config) const {
    return over_root(average("squares", scalar("decay_rate", config.decay_rate()), square(g_), {}),
                     config.eps());
  }

  Value adam(const Optimizer::Adam& config) const {
    // An entry whose gradient is not finite is left as it is, with its moments.
    const Value is_finite = map("IsFinite", {g_});
    const auto [correction, direction] = moments(
        config, config.eps_after_correction() ? Eps::after_correction : Eps::plain, is_finite);
    const Value rate = scaled(rate_);
    Value decayed = w_;
    if (config.adamw_weight_decay() != 0)
      decayed = multiply_add(narrow(-(rate * scalar("weight_decay", config.adamw_weight_decay()))),
                             w_, w_);
    return where(is_finite, multiply_add(narrow(-(rate * correction)), direction, decayed), w_);
  }

  /// The rate itself descends, along the last step's effect on the objective.
  Value hypergradient_adam(const Optimizer::HypergradientAdam& config) const {
    const Value last_step = tensor("last_step");
    const Value slope = total_of(g_ * last_step);
    const Value rate = set(
        rate_,
        multiply_add(scalar("hyper_learning_rate", config.hyper_learning_rate()), slope, rate_));
    const auto [correction, direction] = moments(config, Eps::also_in_gradient, {});
    return multiply_add(narrow(-scaled(rate)), set(last_step, narrow(correction) * direction), w_);
  }

 private:
  enum class Eps : std::uint8_t { plain, after_correction, also_in_gradient };

  /// Adam's correction for its start, and the direction that this scales.
  template <class Config>
  std::pair<Value, Value> moments(const Config& config, Eps use, Value is_wanted) const {
    const Value beta1 = scalar("beta1", config.beta1());
    const Value beta2 = scalar("beta2", config.beta2());
    const Value eps = scalar("eps", config.eps());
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

void require_decay(std::string_view optimizer, std::string_view what, double decay) {
  if (!(0 <= decay && decay < 1))
    reject("{} has a {} of {}. Use one from 0 to below 1.", optimizer, what, decay);
}

template <class Config> void check_adam(const std::string& kind, const Config& config) {
  for (const double beta : {config.beta1(), config.beta2()}) require_decay(kind, "beta", beta);
}

template <class Config> void default_eps(Config& config) {
  if (!config.has_eps()) config.set_eps(1e-8);
}

template <class Config> void default_moments(Config& config) {
  // LBANN's front end leaves out a beta1 of 0, which GANs use beside a beta2.
  if (!config.has_beta1() && !config.has_beta2()) config.set_beta1(0.9);
  if (!config.has_beta2()) config.set_beta2(0.999);
  default_eps(config);
}

}  // namespace

void check_optimizer(const Optimizer& optimizer) {
  const std::string kind = choice_of(optimizer).name;
  if (optimizer.has_adam()) check_adam(kind, optimizer.adam());
  if (optimizer.has_hypergradient_adam()) check_adam(kind, optimizer.hypergradient_adam());
  if (optimizer.has_rmsprop()) require_decay(kind, "decay_rate", optimizer.rmsprop().decay_rate());
}

Optimizer with_defaults(Optimizer optimizer) {
  if (optimizer.has_adam()) default_moments(*optimizer.mutable_adam());
  if (optimizer.has_hypergradient_adam()) default_moments(*optimizer.mutable_hypergradient_adam());
  if (optimizer.has_rmsprop()) default_eps(*optimizer.mutable_rmsprop());
  if (optimizer.has_adagrad()) default_eps(*optimizer.mutable_adagrad());
  return optimizer;
}

Value learning_rate(const Optimizer& optimizer, const std::string& name, Graph& graph) {
  // It is each optimizer's first field.
  const ProtoMessage& config = *choice_of(optimizer).settings;
  const double initial =
      config.GetReflection()->GetDouble(config, config.GetDescriptor()->FindFieldByNumber(1));
  return variable(graph, rate_of(name), {DType::f64, {}}, initial, {.like = name});
}

Value optimize(const Optimizer& optimizer, const std::string& name, Value weights, Value gradient,
               Value rate, Value rate_factor) {
  const Descent descent(name, weights, gradient,
                        rate ? rate : learning_rate(optimizer, name, weights.graph()), rate_factor);
  if (optimizer.has_sgd()) return descent.sgd(optimizer.sgd());
  if (optimizer.has_adagrad()) return descent.adagrad(optimizer.adagrad());
  if (optimizer.has_rmsprop()) return descent.rmsprop(optimizer.rmsprop());
  if (optimizer.has_adam()) return descent.adam(optimizer.adam());
  return descent.hypergradient_adam(optimizer.hypergradient_adam());
}

}  // namespace tilewise
