#include "planner/cost_estimator.hpp"

#include <ranges>
#include <set>

#include "ops/parameter.hpp"
#include "planner/independence.hpp"

namespace tilewise {
namespace {

constexpr int small_job = 16;
constexpr int sets_compiled = 4;

/// On each grid the last rank, whose tiles are the largest, and one with neighbours on all sides.
std::set<int> busiest_ranks(const Graph& graph) {
  std::set<int> ranks;
  for (const Origin& origin : graph.origins)
    ranks.insert(origin.mesh.first + origin.mesh.ranks() - 1);
  const Mesh& mesh = graph.origins[0].mesh;
  PerMeshAxis inner{};
  for (int axis = 0; axis < mesh_rank; ++axis) {
    const bool has_inside = axis > filter_axis && mesh[axis] > 2;
    inner[axis] = mesh[axis] - (has_inside ? 2 : 1);
  }
  ranks.insert(mesh.rank_at(inner));
  return ranks;
}

}  // namespace

std::vector<int> fullest_ranks(const SplitGraph& split) {
  const int ranks = split.graph.ranks();
  if (ranks <= small_job) return axis_range(0, ranks);
  std::vector<std::pair<const Distribution*, double>> uses;
  for (const Tiling& tiling : split.partition.tilings) {
    for (const Distribution& need : tiling.operands) {
      if (need.copies() == ranks) continue;
      auto known = std::ranges::find_if(uses, [&](const auto& use) { return *use.first == need; });
      if (known == uses.end()) known = uses.emplace(known, &need, 0);
      ++known->second;
    }
  }
  std::map<double, int, std::greater<>> by_size;
  for (int rank = 0; rank < ranks; ++rank) {
    double size = 0;
    for (const auto& [need, count] : uses)
      size += count * static_cast<double>(volume(need->box(rank)));
    by_size.emplace(size, rank);
  }
  std::set<int> chosen = busiest_ranks(split.graph);
  for (const int rank : by_size | std::views::values | std::views::take(sets_compiled))
    chosen.insert(rank);
  return {chosen.begin(), chosen.end()};
}

SplitGraph CostEstimator::split_graph(const ExecutionStrategy& strategy,
                                      const GraphRequest& request) const {
  return prepare(model.build(request, strategy.graph_placement()), backends, strategy.options);
}

SplitGraph CostEstimator::heaviest(const ExecutionStrategy& strategy) const {
  return split_graph(strategy, parts_of(main_request(), strategy.micro_batch)[0].request);
}

ExecutionStrategy CostEstimator::strategy_for(const Placement& placement) const {
  return {placement,
          {variable_shardings_for(
              model.build({Purpose::train, true, main_request().batch}, placement))}};
}

Estimate CostEstimator::estimate(const ExecutionStrategy& strategy, Chaining chains) const {
  std::map<int, Footprint> footprints;
  std::map<int, Duration> times;
  for (const auto& [request, runs] : graphs_of({main_request()}, strategy.micro_batch)) {
    SplitGraph split = split_graph(strategy, request);
    split.chaining = chains;
    for (const int rank : busiest_ranks(split.graph)) {
      const Program program = compile_without_kernels(split, backends, rank);
      footprints[rank].add(program, prefetched, is_scattered ? split.graph.ranks() : 1);
      const Duration once = predict(program, backends, machine_);
      times[rank].computing += static_cast<double>(runs) * once.computing;
      times[rank].communicating += static_cast<double>(runs) * once.communicating;
    }
  }
  Estimate worst{std::ranges::max(std::views::values(times), {}, &Duration::total)};
  for (const auto& [rank, own] : footprints) {
    worst.bytes = std::max(worst.bytes, own.bytes());
    worst.arena_bytes = std::max(worst.arena_bytes, own.arena_bytes());
  }
  return worst;
}

std::map<int, Index> CostEstimator::bytes_of(const ExecutionStrategy& strategy,
                                             const std::vector<int>& ranks,
                                             Index exact_up_to) const {
  std::map<int, Footprint> footprints;
  for (const Declaration& weights : declare_weights(model, strategy)) {
    for (const int rank : ranks) footprints[rank].add_variable(weights.name, weights.bytes(rank));
  }
  for (const auto& [request, runs] : graphs_of(workload_, strategy.micro_batch)) {
    const SplitGraph split = split_graph(strategy, request);
    for (const int rank : ranks) {
      Program program = compile_without_kernels(split, backends, rank);
      if (program.arena_bytes() + program.frame.cpu <= exact_up_to) add_kernels(program, backends);
      footprints[rank].add(program, prefetched, is_scattered ? split.graph.ranks() : 1);
    }
  }
  std::map<int, Index> bytes;
  for (const auto& [rank, footprint] : footprints) bytes[rank] = footprint.bytes();
  return bytes;
}

Index CostEstimator::planned_bytes(const ExecutionStrategy& strategy, int rank) const {
  return bytes_of(strategy, {rank}, std::numeric_limits<Index>::max()).at(rank);
}

std::map<int, Index> CostEstimator::peaks(const ExecutionStrategy& strategy) const {
  return bytes_of(strategy, fullest_ranks(heaviest(strategy)), most_exact_bytes);
}

Index CostEstimator::peak_bytes(const ExecutionStrategy& strategy) const {
  const std::map<int, Index> all = peaks(strategy);
  return std::ranges::max(std::views::values(all));
}

TileSearch CostEstimator::tile_search() const {
  return {[this](const Mesh& mesh) {
            return model.build(main_request(), model.placement().in_tiles(mesh));
          },
          backends};
}

OutOfCoreReport CostEstimator::report(const OutOfCore& plan) const {
  return tile_search().report(plan, machine_);
}

bool CostEstimator::samples_are_independent() const {
  return keeps_samples_apart(model.build(main_request(), model.placement()));
}

}  // namespace tilewise
