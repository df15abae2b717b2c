#include "lbann/diagnosis.hpp"

#include <cmath>

namespace tilewise {

std::string diagnose(StepRunner& runner, const MiniBatch& batch) {
  const Wiring& wiring = model_of(runner).wiring();
  Names names;
  for (const WiredLayer& layer : wiring.layers) names.push_back(layer.name);
  const std::vector<Array> health = runner.probe(names, LayerProbe::health, batch, true);
  const auto bad_place = [&](int layer) {
    const std::vector<double>& values = health[layer].values;
    return std::ranges::find_if(values, [](double x) { return std::isnan(x); }) - values.begin();
  };
  const auto is_bad = [&](int layer) { return bad_place(layer) < batch.places.size(); };

  // Layers elsewhere may hold infinities on purpose, so the search goes back from the objective.
  std::vector<int> suspects;
  for (const auto& term : runner.model.experiment().root.model().objective_function().layer_term())
    suspects.push_back(wiring.find(term.layer()));
  std::optional<int> first;
  for (std::vector<int>::iterator next;
       (next = std::ranges::find_if(suspects, is_bad)) != suspects.end();)
    suspects = wiring.layers[first.emplace(*next)].parents;
  if (!first)
    return "Each layer's term is finite, so their sum or the weights' penalty has overflowed.";
  return fmt::format("The first layer whose output is not finite is '{}' ({}), for sample {}.",
                     wiring.layers[*first].name, choice_of(*wiring.layers[*first].spec).name,
                     runner.data.draws(batch)[bad_place(*first)].sample);
}

}  // namespace tilewise
