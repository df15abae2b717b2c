#include "lbann/model/description.hpp"

#include <regex>
#include "base/text.hpp"
#include "lbann/layers/registry.hpp"
#include "lbann/model/devices.hpp"

namespace tilewise {
namespace {

std::string format_type(const Type& type) {
  return fmt::format("{} {}", name_of(type.dtype), format_shape(type.shape));
}

/// As in "sgd { learn_rate: 0.1 }".
std::string format_choice(const Choice& choice, bool with_settings = true) {
  const std::string settings = with_settings ? one_line(*choice.settings) : "";
  return settings.empty() ? choice.name : fmt::format("{} {{ {} }}", choice.name, settings);
}

Names names_of(const Wiring& wiring, const std::vector<int>& layers) {
  Names names;
  for (const int layer : layers) names.push_back(wiring.layers[layer].name);
  return names;
}

std::string describe_layer(const Model& model, int number) {
  const WiredLayer& layer = model.wiring().layers[number];
  const LayerFacts& facts = model.facts(number);
  const Choice choice = choice_of(*layer.spec);
  Names outputs;
  for (Type type : facts.outputs) {
    if (facts.is_complex) type.shape.pop_back();
    outputs.push_back((facts.is_complex ? "complex " : "") + format_type(type));
  }
  Names lines = {
      fmt::format("  {}: {} -> {}", layer.name, format_choice(choice, facts.details.empty()),
                  fmt::join(outputs, ", ")),
      std::string(layer_kind(choice).summary)};
  const auto list = [&](std::string_view title, const Names& names) {
    if (!names.empty()) lines.push_back(fmt::format("{}: {}", title, fmt::join(names, ", ")));
  };
  const DType storage = storage_of(*layer.spec, model.placement());
  if (model.uses(Device::gpu)) list("device", {std::string(name_of(model.device_of(number)))});
  if (is_narrow(storage)) list("precision", {std::string(name_of(storage))});
  list("parents", names_of(model.wiring(), layer.parents));
  list(layer.is_frozen ? "frozen weights" : "weights", facts.weights);
  if (layer.spec->has_parallel_strategy())
    list("strategy", {one_line(layer.spec->parallel_strategy())});
  return fmt::format("{}\n", fmt::join(joined(lines, facts.details), "\n      "));
}

std::string describe_weights(const Weights& weights) {
  const proto::Initializer& initializer = weights.spec.initializer();
  const Choice start = choice_of(initializer);
  return fmt::format(
      "  {}: {}, {}, {}\n", weights.name(),
      name_of(weights.numbers) + " " + format_shape(weights.listed_shape),
      format_choice(start, !initializer.has_value_initializer()),
      weights.optimizer ? format_choice(choice_of(*weights.optimizer)) : "not trained");
}

void set_values(const Weights& weights, const Array& values, proto::Initializer& initializer) {
  proto::Initializer::ValueInitializer& list = *initializer.mutable_value_initializer();
  list.Clear();
  const Array matrix = weights.as_matrix(values);
  const Index parts = weights.parts();
  for (Index i = 0; i < weights.size(); ++i) {
    const double value =
        matrix[{i / parts % weights.height(), i / parts / weights.height() * parts + i % parts}];
    weights.type.dtype == DType::f32 ? list.add_values(static_cast<float>(value))
                                     : list.add_values_d(value);
  }
}

}  // namespace

std::string describe(const Model& model) {
  std::string text = fmt::format("Layers of {} (shapes are of one sample)\n", model.name());
  for (const int number : model.wiring().order) text += describe_layer(model, number);
  Index trained = 0;
  for (const Weights* weights : model.weights().trained()) trained += weights->size();
  text += fmt::format("Weights ({} trained entries)\n", trained);
  for (const auto& [name, weights] : model.weights().all()) text += describe_weights(weights);
  const proto::Model& spec = model.experiment().root.model();
  text += fmt::format("Objective\n  {}\n", or_default(one_line(spec.objective_function()), "none"));
  if (!spec.metric().empty()) text += "Metrics\n";
  for (const proto::Metric& metric : spec.metric()) text += fmt::format("  {}\n", one_line(metric));
  return text;
}

std::string dot_label(std::string_view text) {
  return std::regex_replace(escaped(text, R"("\)"), std::regex("&"), "&amp;");
}

std::string as_dot(const Model& model) {
  std::string text = "digraph model {\n  node [shape=box];\n";
  for (int number = 0; const WiredLayer& layer : model.wiring().layers) {
    text += fmt::format("  n{} [label=\"{}\\n{}\\n{}\"];\n", number, dot_label(layer.name),
                        choice_of(*layer.spec).name,
                        format_shape(model.facts(number).outputs[0].shape));
    for (const int parent : layer.parents) text += fmt::format("  n{} -> n{};\n", parent, number);
    ++number;
  }
  return text + "}\n";
}

proto::LbannPB to_experiment(const Model& model,
                             const std::function<Array(const Weights&)>& values) {
  proto::LbannPB experiment = model.experiment().root;
  proto::Model& spec = *experiment.mutable_model();
  for (int number = 0; number < spec.layer_size(); ++number) {
    const WiredLayer& wired = model.wiring().layers[number];
    proto::Layer& layer = *spec.mutable_layer(number);
    const auto assign = [](auto* field, const Names& names) {
      field->Assign(names.begin(), names.end());
    };
    layer.set_name(wired.name);
    assign(layer.mutable_parents(), names_of(model.wiring(), wired.parents));
    assign(layer.mutable_children(), names_of(model.wiring(), wired.children));
    assign(layer.mutable_weights(), model.facts(number).weights);
  }
  const auto& used = model.weights().all();
  google::protobuf::RepeatedPtrField<proto::Weights> declared;
  declared.Swap(spec.mutable_weights());
  for (const proto::Weights& weights : declared) {
    if (!used.contains(weights.name())) *spec.add_weights() = weights;
  }
  for (const auto& [name, weights] : used) {
    proto::Weights& written = *spec.add_weights() = weights.spec;
    if (values) set_values(weights, values(weights), *written.mutable_initializer());
  }
  return experiment;
}

}  // namespace tilewise
