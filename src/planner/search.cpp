#include "planner/search.hpp"

#include <set>

namespace tilewise {
namespace {

/// The cost model is rough, so a change must gain this fraction to be worth a more intricate split.
constexpr double least_gain = 0.02;
/// It bounds the time that the search for layers' own meshes takes.
constexpr int max_groups = 16;

/// Each layer joins the last convolution or fully connected layer before it, and those are grouped
/// if their outputs have one shape. Groups are in the order in which they begin.
std::vector<std::vector<int>> layer_groups(const GraphSource& model) {
  std::vector<std::vector<int>> groups(1);
  std::map<Shape, int> by_shape;
  int current = 0;
  for (const LayerSummary& layer : model.layer_summaries()) {
    if (layer.has_matrix) {
      current =
          std::min(by_shape.emplace(layer.shape, count_of(by_shape)).first->second, max_groups - 1);
      groups.resize(std::max(count_of(groups), current + 1));
    }
    groups[current].push_back(layer.number);
  }
  return groups;
}

}  // namespace

SplitSearch::SplitSearch(const CostEstimator& estimator, Placement start)
    : estimator_(estimator), start_(std::move(start)) {
  for (const LayerSummary& layer : estimator.model.layer_summaries()) {
    const Shape shape = joined({estimator.main_request().batch}, layer.shape);
    PerMeshAxis named = batch_axes(count_of(shape));
    named[filter_axis] = count_of(shape) <= 3 ? named.back() : 1;
    // A flat sample has features, not a width; and flat data is usually reshaped at once.
    if (count_of(shape) == 2) named.back() = Split::uncut;
    if (layer.is_input) named[channel_axis] = named[filter_axis] = Split::uncut;
    for (int axis = 0; axis < mesh_rank; ++axis) {
      if (named[axis] != Split::uncut)
        extents_[axis] = std::max(extents_[axis], shape[named[axis]]);
    }
  }
}

bool SplitSearch::is_sensible(const Mesh& mesh, const Mesh& before) const {
  return std::ranges::all_of(axis_range(0, mesh_rank), [&](int axis) {
    return mesh[axis] <= std::max<Index>(extents_[axis], before[axis]);
  });
}

// Data parallel as far as the samples go, then tiles of space that are near to cubes, then
// features.
Mesh SplitSearch::first_guess() const {
  Mesh mesh;
  for (const int factor : prime_factors(start_.ranks)) {
    const auto piece = [&](int axis) { return extents_[axis] / mesh[axis] / factor; };
    int axis = piece(sample_axis) > 0
                   ? sample_axis
                   : std::ranges::max(axis_range(filter_axis + 1, mesh_rank), {}, piece);
    if (piece(axis) == 0) axis = std::ranges::max({filter_axis, channel_axis}, {}, piece);
    mesh[axis] *= factor;
  }
  return mesh;
}

Candidate SplitSearch::assess(const Placement& placement) const {
  const ExecutionStrategy strategy = estimator_.strategy_for(placement);
  return {strategy, estimator_.estimate(strategy, Chaining::from_expansions)};
}

const Candidate& SplitSearch::trial(const Mesh& mesh, bool shards) {
  Placement placement = start_;
  placement.split = mesh;
  placement.shards_all_weights |= shards;
  const std::pair key(mesh, placement.shards_all_weights);
  if (!tried_.contains(key)) tried_.emplace(key, assess(placement));
  return tried_.at(key);
}

Mesh SplitSearch::climb(Mesh mesh, const Score& score) {
  const auto score_of = [&](const Mesh& some) { return score(trial(some, false)); };
  while (true) {
    std::vector<Mesh> near = neighbouring_meshes(mesh);
    std::erase_if(near, [&](const Mesh& some) { return !is_sensible(some, mesh); });
    const auto next = std::ranges::min_element(near, {}, score_of);
    if (next == near.end() || score_of(*next) >= (1 - least_gain) * score_of(mesh)) return mesh;
    mesh = *next;
  }
}

Candidate SplitSearch::fastest() { return trial(climb(first_guess(), &Candidate::seconds), false); }

Candidate SplitSearch::smallest() {
  const auto bytes = [](const Candidate& candidate) {
    return static_cast<double>(candidate.bytes());
  };
  const Mesh quick = fastest().strategy.placement.default_mesh();
  const Mesh lean = climb(quick, bytes);
  Candidate best = trial(lean, false);
  for (const Mesh& mesh : {lean, quick}) {
    const Estimate plain = trial(mesh, false).estimate;
    const bool weights_matter = 10 * (plain.bytes - plain.arena_bytes) > plain.bytes;
    if (weights_matter && bytes(trial(mesh, true)) < (1 - least_gain) * bytes(best))
      best = trial(mesh, true);
  }
  return best;
}

std::optional<Candidate> SplitSearch::fastest_within(Index bytes) const {
  std::optional<Candidate> best;
  for (const auto& [key, candidate] : tried_) {
    if (candidate.bytes() <= bytes && (!best || candidate.seconds() < best->seconds()))
      best = candidate;
  }
  return best;
}

Candidate SplitSearch::refine(Candidate best) const {
  // Layers with small outputs and large weights do better without a spatial split, and with their
  // weights cut.
  const Mesh common = best.strategy.placement.default_mesh();
  std::set<Mesh> options;
  for (const int axis : {sample_axis, channel_axis, filter_axis}) {
    for (const int samples : {1, common.sample}) {
      Mesh mesh{.sample = samples};
      mesh[axis] *= common.ranks() / samples;
      if (mesh != common && is_sensible(mesh, common)) options.insert(mesh);
    }
  }
  const std::vector<std::vector<int>> groups = layer_groups(estimator_.model);
  const auto attempt = [&](int first, int end, const Mesh& mesh) {
    Placement placement = best.strategy.placement;
    for (int group = first; group < end; ++group) {
      for (const int layer : groups[group]) placement.layer_splits[layer] = mesh;
    }
    Candidate changed = assess(placement);
    if (changed.seconds() < (1 - least_gain) * best.seconds()) best = std::move(changed);
  };
  // All the groups from one on can change together, which adds just one redistribution.
  for (int first = count_of(groups) - 1; first >= 0; --first) {
    for (const Mesh& mesh : options) {
      attempt(first, first + 1, mesh);
      if (0 < first && first + 1 < count_of(groups)) attempt(first, count_of(groups), mesh);
    }
  }
  return best;
}

}  // namespace tilewise
