#include "lbann/model/optimizers.hpp"

#include <cmath>

namespace tilewise {
namespace {

using proto::Optimizer;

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

OptimizerOptions options_of(const Optimizer& optimizer) {
  if (const auto& sgd = optimizer.sgd(); optimizer.has_sgd())
    return {sgd.learn_rate(), Sgd{sgd.momentum(), sgd.nesterov()}};
  if (const auto& adagrad = optimizer.adagrad(); optimizer.has_adagrad())
    return {adagrad.learn_rate(), Adagrad{adagrad.eps()}};
  if (const auto& rmsprop = optimizer.rmsprop(); optimizer.has_rmsprop())
    return {rmsprop.learn_rate(), RmsProp{rmsprop.decay_rate(), rmsprop.eps()}};
  if (const auto& adam = optimizer.adam(); optimizer.has_adam())
    return {adam.learn_rate(), Adam{adam.beta1(), adam.beta2(), adam.eps(),
                                    adam.adamw_weight_decay(), adam.eps_after_correction()}};
  const auto& adam = optimizer.hypergradient_adam();
  return {adam.init_learning_rate(),
          HypergradientAdam{adam.hyper_learning_rate(), adam.beta1(), adam.beta2(), adam.eps()}};
}

std::optional<LossScale> loss_scale_of(const proto::Model& model, const Placement& placement) {
  const auto& amp = model.amp();
  if (!amp.enabled() && placement.storage != DType::f16) return std::nullopt;
  const LossScaleOptions usual;
  const double initial = or_default<double>(amp.init_scale(), usual.initial);
  const double growth = or_default<double>(amp.growth_factor(), usual.growth);
  const double backoff = or_default<double>(amp.backoff_factor(), usual.backoff);
  const auto interval = or_default<Index>(amp.growth_interval(), usual.interval);
  if (!(initial > 0 && std::isfinite(initial)))
    reject("amp's init_scale is {}. Use a positive number, such as 65536.", initial);
  if (!(growth >= 1)) reject("amp's growth_factor is {}. Use 1 or more.", growth);
  if (!(0 < backoff && backoff <= 1))
    reject("amp's backoff_factor is {}. Use a number above 0, up to 1.", backoff);
  if (interval < 1) reject("amp's growth_interval is {}. Use 1 or more steps.", interval);
  return LossScale({initial, growth, backoff, interval});
}

}  // namespace tilewise
