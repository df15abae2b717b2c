#include "lbann/model/roles.hpp"

namespace tilewise {
namespace {

/// Models from Python mark where the loss begins.
auto find_mark(const Wiring& wiring) {
  return std::ranges::find(wiring.layers, "loss/output", &WiredLayer::name);
}

}  // namespace

bool is_from_python(const Wiring& wiring) { return find_mark(wiring) != wiring.layers.end(); }

std::vector<std::set<std::string>> fields_behind(const Wiring& wiring) {
  std::vector<std::set<std::string>> fields(wiring.layers.size());
  for (const int number : wiring.order) {
    const WiredLayer& layer = wiring.layers[number];
    if (layer.spec->has_input()) fields[number] = {layer.spec->input().data_field()};
    for (const int parent : layer.parents)
      fields[number].insert(fields[parent].begin(), fields[parent].end());
  }
  return fields;
}

std::optional<int> prediction_layer(const Experiment& experiment, const Wiring& wiring) {
  const auto mark = find_mark(wiring);
  if (mark != wiring.layers.end() && mark->parents.size() == 1) return mark->parents[0];
  const auto fields = fields_behind(wiring);
  const auto is_an_end = [](const WiredLayer& layer) {
    return layer.children.empty() && !layer.spec->has_dummy();
  };
  std::vector<int> terms;
  for (const auto& term : experiment.root.model().objective_function().layer_term())
    terms.push_back(wiring.find(term.layer()));
  if (terms.empty() && std::ranges::count_if(wiring.layers, is_an_end) == 1)
    return std::ranges::find_if(wiring.layers, is_an_end) - wiring.layers.begin();
  const std::vector<int> needed = wiring.leading_to(terms);
  const auto compares = [&](int child) {
    return fields[child].size() > 1 && std::ranges::count(needed, child) > 0;
  };
  for (const int layer : std::views::reverse(needed)) {
    if (fields[layer] == std::set<std::string>{"samples"} &&
        std::ranges::any_of(wiring.layers[layer].children, compares))
      return layer;
  }
  return std::nullopt;
}

std::string prediction_or(const std::string& wanted, const Experiment& experiment) {
  const Wiring wiring(experiment);
  const std::optional<int> layer =
      wanted.empty() ? prediction_layer(experiment, wiring) : wiring.find(wanted);
  if (!layer)
    reject(
        "no layer stands out as the prediction, since the objective compares none with labels. "
        "Name one with --layer.");
  return wiring.layers[*layer].name;
}

proto::LbannPB cut_down(const Experiment& experiment, const std::string& layer) {
  const Wiring wiring(experiment);
  const std::vector<int> needed = wiring.leading_to({wiring.find(layer)});
  proto::LbannPB root = experiment.root;
  root.mutable_trainer()->clear_callback();
  proto::Model& model = *root.mutable_model();
  model.Clear();
  std::set<std::string> weights;
  for (const int number : needed) {
    const WiredLayer& wired = wiring.layers[number];
    proto::Layer& kept = *model.add_layer() = *wired.spec;
    kept.set_name(wired.name);
    weights.insert(kept.weights().begin(), kept.weights().end());
    kept.clear_parents();
    kept.clear_children();
    for (const int parent : wired.parents) kept.add_parents(wiring.layers[parent].name);
    // A slice's pieces go by the order of its children.
    for (const int child : kept.has_slice() ? wired.children : std::vector<int>()) {
      const bool stays = std::ranges::count(needed, child) > 0;
      kept.add_children(stays ? wiring.layers[child].name
                              : fmt::format("{}/unused{}", wired.name, child));
      if (stays) continue;
      proto::Layer& sink = *model.add_layer();
      sink.set_name(*kept.children().rbegin());
      sink.mutable_dummy();
    }
  }
  for (const proto::Weights& spec : experiment.root.model().weights()) {
    if (weights.contains(spec.name())) *model.add_weights() = spec;
  }
  return root;
}

}  // namespace tilewise
