#include "planner/arrangement.hpp"

namespace tilewise {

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

std::vector<Declaration> declare_weights(const Model& model, const Arrangement& arrangement) {
  const Homes homes = arrangement.options.homes.value_or(Homes());
  std::vector<Declaration> all;
  for (const auto& [name, weights] : model.weights().all()) {
    const Split home =
        homes.contains(name) ? homes.at(name) : Split{{.sample = arrangement.placement.ranks}};
    all.push_back({name, weights.type, 0, Distribution::even(weights.type.shape, home),
                   model.device_of(weights)});
  }
  return all;
}

}  // namespace tilewise
