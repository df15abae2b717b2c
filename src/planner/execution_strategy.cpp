#include "planner/execution_strategy.hpp"

namespace tilewise {
namespace {

std::string key_of(const Mesh& mesh) { return fmt::format("{}@{}", format_mesh(mesh), mesh.first); }

template <class Number> std::string key_of(const std::optional<Number>& some) {
  return some ? std::to_string(static_cast<Index>(*some)) : "-";
}

}  // namespace

// The structured bindings stop compiling when a struct gains a member.

std::string key_of(const GraphRequest& request) {
  const auto& [purpose, is_training, batch, layers, whole_batch, probe, frozen] = request;
  return fmt::format("{} {} {} {} {} {} {};", static_cast<int>(purpose), is_training, batch, layers,
                     key_of(whole_batch), static_cast<int>(probe), frozen);
}

std::string key_of(const ExecutionStrategy& strategy) {
  const auto& [placement, options, micro_batch, out_of_core] = strategy;
  const auto& [ranks, split, layer_splits, subgrids, shards_all_weights, device, default_device,
               storage] = placement;
  const auto& [variable_shardings, budget, chaining] = options;
  std::string key = fmt::format(
      "{} {} {} {} {} {} {} {} {} {} {}", ranks, split ? key_of(*split) : "-", subgrids,
      shards_all_weights, key_of(device), name_of(default_device), key_of(storage), key_of(budget),
      static_cast<int>(chaining), key_of(micro_batch), variable_shardings.has_value());
  for (const auto& [layer, mesh] : layer_splits) key += fmt::format(" {}:{}", layer, key_of(mesh));
  for (const auto& [name, sharding] : variable_shardings.value_or(VariableShardings()))
    key += fmt::format(" {:?}:{}{}", name, key_of(sharding.mesh), sharding.axes);
  if (out_of_core)
    key += fmt::format(" {} {}", key_of(out_of_core->tiles), out_of_core->arena_bytes);
  return key + ";";
}

std::vector<Part> parts_of(const GraphRequest& whole, std::optional<Index> micro_batch) {
  if (!micro_batch || whole.batch <= *micro_batch) return {{whole, {0, whole.batch}}};
  std::vector<Part> parts;
  GraphRequest request = whole;
  request.whole_batch = whole.batch;
  if (whole.purpose == Purpose::train) request.purpose = Purpose::accumulate;
  for (Index first = 0; first < whole.batch; first += *micro_batch) {
    request.batch = std::min(*micro_batch, whole.batch - first);
    parts.push_back({request, {first, first + request.batch}});
  }
  if (whole.purpose == Purpose::train)
    parts.push_back({{.purpose = Purpose::apply, .is_training = true, .frozen = whole.frozen}, {}});
  return parts;
}

std::vector<std::pair<GraphRequest, Index>> graphs_of(const std::vector<GraphRequest>& requests,
                                                      std::optional<Index> micro_batch) {
  std::vector<std::pair<GraphRequest, Index>> graphs;
  for (const GraphRequest& whole : requests) {
    for (const Part& part : parts_of(whole, micro_batch)) {
      auto known = std::ranges::find(graphs, part.request, &std::pair<GraphRequest, Index>::first);
      if (known == graphs.end()) known = graphs.emplace(known, part.request, 0);
      ++known->second;
    }
  }
  return graphs;
}

std::vector<Declaration> declare_weights(const GraphSource& model,
                                         const ExecutionStrategy& strategy) {
  const VariableShardings shardings =
      strategy.options.variable_shardings.value_or(VariableShardings());
  std::vector<Declaration> all;
  for (const WeightsSummary& weights : model.weights_summaries()) {
    const Split split = shardings.contains(weights.name)
                            ? shardings.at(weights.name)
                            : Split{{.sample = strategy.placement.ranks}};
    all.push_back({weights.name, weights.type, 0, Distribution::even(weights.type.shape, split),
                   weights.device});
  }
  return all;
}

}  // namespace tilewise
