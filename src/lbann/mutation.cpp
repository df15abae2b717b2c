#include "lbann/mutation.hpp"

#include "lbann/model/description.hpp"

namespace tilewise {
namespace {

using proto::Layer;

template <class Options>
auto pick(const Options& options, RandomStream stream, std::string_view what) {
  return options[stream.named(what).bits(0, 0) % options.size()];
}

template <class Operator> void set_operator(Layer& layer) {
  ensure(layer.mutable_operator_layer()->add_ops()->mutable_parameters()->PackFrom(Operator()),
         "an operator cannot be packed");
}

bool is_activation(const Layer& layer) {
  if (layer.operator_layer().ops_size() != 1)
    return layer.has_relu() || layer.has_leaky_relu() || layer.has_elu();
  const auto& parameters = layer.operator_layer().ops(0).parameters();
  return !parse_type(layer.datatype()).is_complex &&
         (parameters.Is<proto::TanhOperator>() || parameters.Is<proto::SigmoidOperator>());
}

std::optional<Mutant> replace_activation(proto::LbannPB root, RandomStream stream) {
  std::vector<Layer*> candidates;
  for (Layer& layer : *root.mutable_model()->mutable_layer()) {
    if (is_activation(layer)) candidates.push_back(&layer);
  }
  if (candidates.empty()) return std::nullopt;
  Layer& layer = *pick(candidates, stream, "layer");
  const std::string kind =
      pick(Names{"relu", "leaky_relu", "elu", "tanh", "sigmoid"}, stream, "kind");
  layer.clear_layer_type();
  if (kind == "relu") layer.mutable_relu();
  if (kind == "leaky_relu") layer.mutable_leaky_relu();
  if (kind == "elu") layer.mutable_elu();
  if (kind == "tanh") set_operator<proto::TanhOperator>(layer);
  if (kind == "sigmoid") set_operator<proto::SigmoidOperator>(layer);
  return Mutant{root, fmt::format("'{}' becomes {}", layer.name(), kind)};
}

/// The padding that gives a kernel of this size the same output, if there is one.
std::optional<Shape> padding_for(const Layer::Convolution& config, int axes, Index size) {
  Shape padding;
  for (int axis = 0; axis < axes; ++axis) {
    const auto of = [&](const auto& list, Index unset) {
      return list.empty() ? unset : list[std::min(axis, list.size() - 1)];
    };
    const Index both_sides = 2 * of(config.padding(), 0) +
                             (size - of(config.kernel_size(), 1)) * of(config.dilation(), 1);
    if (both_sides < 0 || both_sides % 2 != 0) return std::nullopt;
    padding.push_back(both_sides / 2);
  }
  return padding;
}

/// Only its children may depend on its channels, and only it on its weights.
bool is_replaceable(const Model& model, const Layer& layer) {
  const proto::Model& spec = model.experiment().root.model();
  const auto is_own = [&](const std::string& name) {
    return model.weights().all().at(name).layers.size() == 1;
  };
  const auto hints = [&](const Layer& other) { return other.hint_layer() == layer.name(); };
  return layer.has_convolution() && layer.convolution().groups().value() < 2 && !layer.freeze() &&
         !layer.name().ends_with("_shim") &&
         entries(model.facts(layer.name()).outputs[0].shape) > 1 &&
         std::ranges::all_of(layer.weights(), is_own) && std::ranges::none_of(spec.layer(), hints);
}

/// A convolution of size 1 after the layer, which has the channels that its children expect.
void add_shim(proto::Model& spec, Layer& layer) {
  const std::string name = layer.name() + "_shim";
  if (std::ranges::count(layer.children(), name) > 0) return;
  for (Layer& other : *spec.mutable_layer())
    std::ranges::replace(*other.mutable_parents(), layer.name(), name);
  Layer& shim = *spec.add_layer() = layer;
  shim.set_name(name);
  shim.clear_weights();
  shim.clear_parents();
  shim.add_parents(layer.name());
  shim.clear_convolution();
  shim.mutable_convolution()->set_out_channels(layer.convolution().out_channels());
  shim.mutable_convolution()->add_kernel_size(1);
  layer.clear_children();
  layer.add_children(name);
}

std::optional<Mutant> replace_convolution(const Model& model, proto::LbannPB root,
                                          RandomStream stream) {
  struct Candidate {
    Layer* layer;
    Index size;
    Shape padding;
  };
  proto::Model& spec = *root.mutable_model();
  std::vector<Candidate> candidates;
  for (Layer& layer : *spec.mutable_layer()) {
    if (!is_replaceable(model, layer)) continue;
    const LayerFacts& facts = model.facts(layer.name());
    for (const Index size : {3, 5, 7, 9}) {
      if (auto padding =
              padding_for(layer.convolution(),
                          count_of(facts.outputs[0].shape) - (facts.is_complex ? 2 : 1), size))
        candidates.push_back({&layer, size, *padding});
    }
  }
  if (candidates.empty()) return std::nullopt;
  const auto [layer, size, padding] = pick(candidates, stream, "layer");
  const Index channels = pick(Shape{6, 16, 32}, stream, "channels");
  add_shim(spec, *layer);
  Layer::Convolution& config = *layer->mutable_convolution();
  config.set_out_channels(channels);
  config.clear_kernel_size();
  config.add_kernel_size(size);
  config.mutable_padding()->Assign(padding.begin(), padding.end());

  // Listed values would no longer fit.
  const Names& owned = model.facts(layer->name()).weights;
  for (proto::Weights& weights : *spec.mutable_weights()) {
    const bool is_listed = weights.initializer().has_value_initializer() ||
                           weights.initializer().has_numpy_initializer();
    if (!is_listed || std::ranges::count(owned, weights.name()) == 0) continue;
    weights.clear_initializer();
    if (weights.name() == owned[0]) weights.mutable_initializer()->mutable_he_normal_initializer();
  }
  return Mutant{
      root, fmt::format("'{}' gets {} channels and a kernel of {}", layer->name(), channels, size)};
}

}  // namespace

std::optional<Mutant> mutate(const Model& model, const proto::MutationStrategy& strategy,
                             RandomStream stream) {
  if (!choice_of(strategy) || strategy.has_null_mutation()) return std::nullopt;
  const bool takes_activation = strategy.has_hybrid_mutation()
                                    ? pick(std::array{true, false}, stream, "hybrid")
                                    : strategy.has_replace_activation();
  return takes_activation ? replace_activation(to_experiment(model), stream)
                          : replace_convolution(model, to_experiment(model), stream);
}

}  // namespace tilewise
