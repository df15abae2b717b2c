#include "commands/plan_report.hpp"

#include <ranges>

#include <fmt/ranges.h>

#include "compiler/schedule.hpp"

namespace tilewise {
namespace {

/// Fills in the sharding of a layer's output. For a product, it is that of its own loops.
void locate(LayerReport& row, int origin, const SplitGraph& split) {
  const Graph& graph = split.graph;
  const ValueId output = graph.origins[origin].output;
  for (int n = 0; n < count_of(graph.nodes); ++n) {
    const Node& node = graph.nodes[n];
    const Tiling& tiling = split.partition.tilings[n];
    if (node.origin == origin && tiling.signature.named && row.split.empty()) {
      row.split = describe_split(tiling.loops.split, graph.ranks());
    }
    const bool is_stored = std::ranges::count(node.results, output) > 0;
    if (!is_stored && std::ranges::count(node.absorbed, output) == 0) continue;
    const Distribution& where = is_stored ? split.partition.owned[output] : tiling.loops;
    row.shape = where.shape;
    row.tile = where.largest_tile();
    if (row.split.empty()) row.split = describe_split(where.split, graph.ranks());
    return;
  }
}

std::vector<Movement> heaviest_movements(const SplitGraph& split, const std::vector<int>& ranks) {
  std::vector<Movement> most;
  for (const int rank : ranks) {
    const std::vector<Movement> own =
        schedule(split.graph, split.partition, split.formats, rank).movements;
    if (most.empty()) most = own;
    for (int i = 0; i < count_of(own); ++i) most[i].bytes = std::max(most[i].bytes, own[i].bytes);
  }
  std::erase_if(most, [](const Movement& movement) { return movement.bytes == 0; });
  return most;
}

}  // namespace

Index LayerReport::bytes_sent() const {
  Index total = 0;
  for (const Movement& movement : movements) total += movement.bytes;
  return total;
}

Index PlanReport::peak() const { return std::ranges::max(std::views::values(peaks)); }

PlanReport report_plan(const Model& model, const CostEstimator& estimator,
                       const ExecutionStrategy& strategy) {
  const SplitGraph split = estimator.heaviest(strategy);
  PlanReport result{strategy, estimator.main_request().batch};
  if (strategy.out_of_core) {
    const OutOfCoreReport tiled = estimator.report(*strategy.out_of_core);
    result.peaks[0] = tiled.bytes;
    result.step = tiled.time;
    result.scratch_bytes = tiled.scratch_bytes;
  } else {
    result.peaks = estimator.peaks(strategy);
    result.step = estimator.estimate(strategy).time;
  }
  const auto probed = std::views::keys(result.peaks);
  const std::vector<int> ranks(probed.begin(), probed.end());

  std::map<std::string, Shape> tiles;
  for (const Declaration& weights : declare_weights(model, strategy))
    tiles[weights.name] = weights.sharding.largest_tile();
  // Origins are the objective's, and then the layers' in the order of running.
  result.layers.push_back({.name = "(objective)"});
  for (const int layer : model.wiring().order) {
    LayerReport row{layer, model.wiring().layers[layer].name};
    locate(row, count_of(result.layers), split);
    for (const std::string& name : model.facts(layer).weights) {
      const Shape& shape = model.weights().all().at(name).type.shape;
      if (tiles[name] != shape) row.weights.emplace_back(name, shape, tiles[name]);
    }
    result.layers.push_back(std::move(row));
  }
  for (const auto& [request, runs] : graphs_of({estimator.main_request()}, strategy.micro_batch)) {
    const SplitGraph own = estimator.split_graph(strategy, request);
    for (Movement& movement : heaviest_movements(own, ranks)) {
      movement.bytes *= runs;
      result.layers[movement.origin].movements.push_back(std::move(movement));
    }
    if (const Backend* gpu = estimator.backends.gpu) {
      const int fullest = std::ranges::max(ranks, {}, [&](int rank) { return result.peaks[rank]; });
      result.gpu.add(compile_without_kernels(own, estimator.backends, fullest), *gpu, runs);
    }
  }
  std::ranges::rotate(result.layers, result.layers.begin() + 1);
  return result;
}

std::string describe_split(const Split& split, int job_ranks) {
  Mesh cutting;
  for (int axis = 0; axis < mesh_rank; ++axis) {
    if (split.axes[axis] != Split::uncut) cutting[axis] = split.mesh[axis];
  }
  std::string text = cutting.ranks() == 1 ? "whole" : format_mesh(cutting);
  const Mesh& mesh = split.mesh;
  if (mesh.ranks() == job_ranks) return text;
  if (mesh.ranks() == 1) return fmt::format("{} on rank {}", text, mesh.first);
  return fmt::format("{} on ranks {}-{}", text, mesh.first, mesh.first + mesh.ranks() - 1);
}

std::string summarize(const ExecutionStrategy& strategy, const Model& model) {
  const Placement& placement = strategy.placement;
  const bool follows_file = !placement.split && placement.ranks > 1 &&
                            std::ranges::any_of(model.wiring().layers, [](const WiredLayer& layer) {
                              return has_strategy(*layer.spec);
                            });
  Names parts = {follows_file ? "as the layers ask" : format_mesh(placement.default_mesh())};
  if (!placement.layer_splits.empty())
    parts.push_back(fmt::format("other splits in {} layers", placement.layer_splits.size()));
  if (placement.subgrids > 0) parts.push_back(fmt::format("{} sub-grids", placement.subgrids));
  if (placement.shards_all_weights) parts.emplace_back("sharded weights");
  if (strategy.out_of_core)
    parts = {fmt::format("out of core, in tiles of {}", format_mesh(strategy.out_of_core->tiles))};
  if (strategy.options.budget) parts.emplace_back("recomputing");
  if (strategy.micro_batch)
    parts.push_back(fmt::format("micro-batches of {}", *strategy.micro_batch));
  return fmt::to_string(fmt::join(parts, "; "));
}

}  // namespace tilewise
