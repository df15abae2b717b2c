#include "model/roles.hpp"

namespace tilewise {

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
  const auto fields = fields_behind(wiring);
  std::vector<int> terms;
  for (const auto& term : experiment.root.model().objective_function().layer_term())
    terms.push_back(wiring.find(term.layer()));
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

}  // namespace tilewise
