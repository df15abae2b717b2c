#include "lbann/model/wiring.hpp"

#include <ranges>
#include <set>

#include "base/text.hpp"
#include "lbann/model/alternation.hpp"

namespace tilewise {
namespace {

void add_once(std::vector<int>& list, int layer) {
  if (std::ranges::count(list, layer) == 0) list.push_back(layer);
}

std::vector<int> predecessors(const WiredLayer& layer) {
  return layer.hint ? joined(layer.parents, {*layer.hint}) : layer.parents;
}

/// `waiting` counts the unsorted predecessors of each layer, and some layer has one.
[[noreturn]] void reject_cycle(const std::vector<WiredLayer>& layers,
                               const std::vector<int>& waiting) {
  const auto is_stuck = [&](int layer) { return waiting[layer] > 0; };
  const auto previous = [&](int layer) {
    const std::vector<int> candidates = predecessors(layers[layer]);
    return *std::ranges::find_if(candidates, is_stuck);
  };
  // Walking back for as many steps as there are layers must end on the cycle.
  const std::vector<int> all = axis_range(0, count_of(layers));
  int start = *std::ranges::find_if(all, is_stuck);
  for (int step = 0; step < count_of(layers); ++step) start = previous(start);
  std::vector<int> cycle = {start};
  while (previous(cycle.back()) != start) cycle.push_back(previous(cycle.back()));
  std::ranges::reverse(cycle);
  std::ranges::rotate(cycle, std::ranges::min_element(cycle));
  Names names;
  for (const int layer : joined(cycle, {cycle[0]})) names.push_back(layers[layer].name);
  reject("{}: it is on the cycle {}. Remove one of these edges.", layers[cycle[0]].place,
         fmt::join(names, " -> "));
}

}  // namespace

void require_plain_name(const std::string& name) {
  if (words(name) != Names{name}) reject("its name is empty or has whitespace. Use one word.");
}

Wiring::Wiring(const Experiment& experiment) {
  name_layers(experiment);
  connect();
  sort();
}

int Wiring::find(const std::string& name) const {
  if (const auto found = numbers_.find(name); found != numbers_.end()) return found->second;
  const auto names = std::views::keys(numbers_);
  const std::string hint = words(name).size() > 1 ? " Give each name its own entry."
                                                  : suggestion(name, {names.begin(), names.end()});
  reject("there is no layer '{}'.{}", name,
         or_default(hint, " Correct the name or add the layer."));
}

std::vector<int> Wiring::leading_to(const std::vector<int>& ends) const {
  std::set<int> needed(ends.begin(), ends.end());
  for (const int layer : std::views::reverse(order)) {
    if (!needed.contains(layer)) continue;
    for (const int before : predecessors(layers[layer])) needed.insert(before);
  }
  std::vector<int> kept = order;
  std::erase_if(kept, [&](int layer) { return !needed.contains(layer); });
  return kept;
}

void Wiring::name_layers(const Experiment& experiment) {
  const Alternation alternation(experiment);
  for (const proto::Layer& spec : experiment.root.model().layer()) {
    const std::string name = or_default(spec.name(), fmt::format("layer{}", layers.size()));
    const Choice kind = choice_of(spec);
    const std::string place =
        fmt::format("{}: {}layer '{}'", experiment.where(spec), kind ? kind.name + " " : "", name);
    in_context(place, [&] { require_plain_name(name); });
    const auto [known, is_new] = numbers_.emplace(name, count_of(layers));
    if (!is_new) {
      reject("{}: the layer at {} has the same name. Rename one.", place,
             experiment.where(*layers[known->second].spec));
    }
    layers.push_back({.spec = &spec,
                      .name = name,
                      .place = place,
                      .is_frozen = spec.freeze() && !alternation.has(name)});
  }
}

void Wiring::connect() {
  for (WiredLayer& layer : layers) {
    in_context(layer.place, [&] {
      for (const std::string& name : layer.spec->parents()) layer.parents.push_back(find(name));
      for (const std::string& name : layer.spec->children()) add_once(layer.children, find(name));
      if (!layer.spec->hint_layer().empty()) layer.hint = find(layer.spec->hint_layer());
    });
  }
  // Edges that only the other end declares come after a layer's own, in file order.
  const std::vector<WiredLayer> declared = layers;
  for (int i = 0; i < count_of(layers); ++i) {
    for (const int parent : declared[i].parents) add_once(layers[parent].children, i);
    for (const int child : declared[i].children) add_once(layers[child].parents, i);
  }
}

void Wiring::sort() {
  std::vector<int> waiting(layers.size(), 0);
  std::vector<std::vector<int>> successors(layers.size());
  std::set<int> ready;
  for (int i = 0; i < count_of(layers); ++i) {
    for (const int before : predecessors(layers[i])) {
      successors[before].push_back(i);
      ++waiting[i];
    }
    if (waiting[i] == 0) ready.insert(i);
  }
  while (!ready.empty()) {
    order.push_back(ready.extract(ready.begin()).value());
    for (const int after : successors[order.back()]) {
      if (--waiting[after] == 0) ready.insert(after);
    }
  }
  if (order.size() < layers.size()) reject_cycle(layers, waiting);
}

}  // namespace tilewise
