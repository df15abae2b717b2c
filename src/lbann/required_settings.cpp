#include "lbann/required_settings.hpp"

#include "lbann/layers/complex_operators.hpp"

namespace tilewise {
namespace {

/// A message of the schema must set one of `fields`. With `when`, only if it sets that field.
struct Requirement {
  std::string_view message;
  Names fields;
  std::string_view remedy;
  std::string when;
};

const std::vector<Requirement>& requirements() {
  constexpr std::string_view rate_factor = "Set the factor on the learning rate, such as 0.1.";
  constexpr std::string_view spread = "Set the deviation of the logarithm, such as 0.1.";
  static const std::vector<Requirement> all = {
      {"Dropout", {"keep_prob"}, "Set the share of entries to keep, such as 0.9."},
      {"Bernoulli", {"prob"}, "Set the probability of a 1."},
      {"Gaussian", {"stdev"}, "Set it, or use a constant layer.", "mean"},
      {"EntrywiseBatchNormalization", {"decay"}, "Set the running values' weight, such as 0.9."},
      {"EntrywiseBatchNormalization", {"epsilon"}, "Set a small number, such as 1e-5."},
      {"LocalResponseNormalization", {"lrn_alpha"}, "Set it, for example to 1e-4."},
      {"LocalResponseNormalization", {"lrn_beta"}, "Set it, for example to 0.75."},
      {"LocalResponseNormalization", {"lrn_k"}, "Set it, for example to 1."},
      {"DistEmbedding", {"learning_rate"}, "Set the rate of sparse_sgd.", "sparse_sgd"},
      {"InTopK", {"k"}, "Use 1 or more."},
      {"TopKCategoricalAccuracy", {"k"}, "Use 1 or more."},
      {"ClampOperator", {"min", "max"}, "Set the bounds of Clamp."},
      {"SelectOperator", {"epsilon"}, "Set how close to Select's value is equal, such as 1e-5."},
      {"NormalInitializer", {"standard_deviation"}, "Set it, or use constant_initializer.", "mean"},
      {"RMSprop", {"decay_rate"}, "Set the old squares' weight, such as 0.99."},
      {"HypergradientAdam", {"hyper_learning_rate"}, "Set it, such as 1e-7, or use adam."},
      {"CallbackAdaptiveLearningRate", {"amt"}, rate_factor},
      {"CallbackStepLearningRate", {"amt"}, rate_factor},
      {"CallbackDropFixedLearningRate", {"amt"}, rate_factor},
      {"CallbackDropFixedLearningRate", {"drop_epoch"}, "List the epochs after which it drops."},
      {"CallbackSetLearningRate", {"val"}, "Set the new learning rate."},
      {"CallbackLinearGrowthLearningRate", {"target"}, "Set the last learning rate."},
      {"CallbackPolyLearningRate", {"power"}, "Set it, for example to 1 for a straight line."},
      {"CallbackCosineDecayLearningRate", {"lr_max"}, "Set the greatest learning rate."},
      {"CallbackCosineDecayLearningRate", {"decay_steps", "lr_min"}, "Set the decay's length."},
      {"CallbackOptimizerwiseAdaptiveLearningRate", {"scale"}, rate_factor},
      {"CallbackClipGradientNorm", {"value"}, "Set the greatest norm that gradients may have."},
      {"CallbackAlternateUpdates", {"layers_1", "layers_2"}, "List the layers that take turns."},
      {"CallbackAlternateUpdates", {"iters_1"}, "Set the steps of layers_1, such as 1."},
      {"CallbackAlternateUpdates", {"iters_2"}, "Set the steps of layers_2, such as 1."},
      {"CallbackReplaceWeights", {"source_layers"}, "List the layers to copy from."},
      {"CallbackPerturbLearningRate", {"learning_rate_factor"}, spread},
      {"CallbackPerturbAdam",
       {"learning_rate_factor", "beta1_factor", "beta2_factor", "eps_factor"},
       spread},
      {"CallbackPerturbDropout", {"keep_dropout_factor"}, spread},
      {"CallbackPerturbWeights", {"scale"}, "Set the deviation of what it adds."},
      {"CallbackPerturbWeights", {"perturb_probability"}, "Set the share of entries to change."},
      {"CallbackPerturbWeights", {"lower", "upper"}, "Set the bounds of the weights."},
  };
  return all;
}

void require_fields(const ProtoMessage& config) {
  const Names set = set_fields(config);
  const auto is_set = [&](const std::string& field) { return std::ranges::count(set, field) > 0; };
  for (const auto& [message, fields, remedy, when] : requirements()) {
    if (message == config.GetDescriptor()->name() && (when.empty() || is_set(when)) &&
        std::ranges::none_of(fields, is_set)) {
      const auto* first = config.GetDescriptor()->FindFieldByName(fields[0]);
      reject("{} {} {}unset. {}", fmt::join(fields, " and "), fields.size() > 1 ? "are" : "is",
             first->has_presence() ? "" : "0 or ", remedy);
    }
  }
}

void require_fields_of_choice(const ProtoMessage& holder) {
  if (const Choice choice = choice_of(holder)) require_fields(*choice.settings);
}

/// A schedule may set a rate of its own, and a run that inspects gradients needs none.
bool has_use_for_a_rate_of_zero(const Experiment& experiment) {
  bool found = false;
  for_each_callback(experiment, [&](const proto::Callback& spec) {
    const auto sets_rate = [](const auto& step) { return step.lr() != 0; };
    found = found || spec.has_cosine_decay_learning_rate() || spec.has_set_learning_rate() ||
            spec.has_linear_growth_learning_rate() || spec.poly_learning_rate().end_lr() != 0 ||
            std::ranges::any_of(spec.minibatch_schedule().step(), sets_rate) ||
            spec.has_check_gradients() || spec.has_dump_gradients() ||
            spec.has_dump_error_signals();
  });
  return found;
}

void require_optimizer_settings(const Model& model) {
  const Experiment& experiment = model.experiment();
  const bool needs_rate = !has_use_for_a_rate_of_zero(experiment);
  for (const Weights* weights : model.weights().with_rates("")) {
    const proto::Optimizer& optimizer = *weights->optimizer;
    const Choice choice = choice_of(optimizer);
    const std::string place = weights->spec.has_optimizer()
                                  ? weights->place
                                  : experiment.where(experiment.root.optimizer());
    in_context(fmt::format("{}: optimizer '{}'", place, choice.name), [&] {
      if (needs_rate && !optimizer.has_hypergradient_adam() &&
          std::ranges::count(set_fields(*choice.settings), "learn_rate") == 0) {
        reject("learn_rate is unset. Set it, or use no_optimizer to keep weights fixed.");
      }
      require_fields(*choice.settings);
    });
  }
}

/// A spectrum would lose its imaginary part in a layer whose `datatype` was merely left out.
void require_type_after_complex(const Model& model, int number) {
  const WiredLayer& layer = model.wiring().layers[number];
  const auto handles_complex = [](const proto::Operator& spec) {
    const std::string message(unpack(spec.parameters())->GetDescriptor()->name());
    const ComplexOperator* found =
        find_complex_operator(message.substr(0, message.rfind("Operator")));
    return spec.input_datatype() != proto::DEFAULT_DATATYPE ||
           (found != nullptr && found->takes_apart);
  };
  if (layer.spec->datatype() != proto::DEFAULT_DATATYPE || layer.spec->has_dummy() ||
      model.facts(number).is_complex ||
      std::ranges::any_of(layer.spec->operator_layer().ops(), handles_complex))
    return;
  for (const int parent : layer.parents) {
    const WiredLayer& source = model.wiring().layers[parent];
    if (model.facts(parent).is_complex && !source.spec->has_ifft()) {
      reject(
          "it has no datatype, so it would drop the imaginary part of '{}'. Set COMPLEX_FLOAT to "
          "keep that, or FLOAT to drop it.",
          source.name);
    }
  }
}

}  // namespace

void require_settings_for_training(const Model& model) {
  for (const int number : model.wiring().order) {
    const WiredLayer& layer = model.wiring().layers[number];
    in_context(layer.place, [&] {
      require_fields_of_choice(*layer.spec);
      for (const proto::Operator& link : layer.spec->operator_layer().ops())
        require_fields(*unpack(link.parameters()));
      require_type_after_complex(model, number);
    });
  }
  for (const auto& [name, weights] : model.weights().all()) {
    const proto::Initializer& initializer = weights.spec.initializer();
    in_context(weights.place, [&] { require_fields_of_choice(initializer); });
  }
  require_optimizer_settings(model);
  for_each_callback(model.experiment(), require_fields_of_choice);
}

}  // namespace tilewise
