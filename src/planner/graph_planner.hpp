#pragma once

#include "planner/cost_estimator.hpp"
#include "planner/gpu_work.hpp"
#include "planner/tile_search.hpp"

namespace tilewise {

/// `sample` shards the first axis, `channel` the second, and `depth`, `height` and `width` the last
/// three. A mesh axis shards nothing if its axis is missing or shorter than it.
Split split_of_input(const Mesh& mesh, const Shape& shape);

/// What `GraphPlanner` predicts for one origin of a graph, on the busiest rank.
struct OriginCost {
  std::string name;
  double seconds = 0;
  Index bytes_sent = 0;
};

struct GraphReport {
  Index bytes = 0;
  Index frame_bytes = 0;
  Index variable_bytes = 0;
  /// On disk, and moved to and from it.
  Index scratch_bytes = 0;
  Index moved_bytes = 0;
  Duration time;
  GpuWork gpu;
  std::vector<OriginCost> origins;
  /// The bytes are those of the rank that sends the most.
  std::vector<Movement> movements;
};

/// Plans one graph, whose cuts follow one of its inputs. Variables are replicated.
class GraphPlanner final : private GraphSource {
 public:
  /// `graph` has its backward pass, if it is to have one.
  GraphPlanner(Graph graph, std::string input, const Backends& backends, const Machine& machine);

  /// With no `mesh`, the fastest for `ranks` ranks. It recomputes activations if it must, to stay
  /// within `room` bytes per rank. If nothing fits, it returns the least memory that would.
  std::variant<ExecutionStrategy, Index> choose(const std::optional<Mesh>& mesh, int ranks,
                                                std::optional<Index> room) const;
  GraphReport report(const ExecutionStrategy& strategy) const;
  /// The programs of the ranks that the report looks at.
  std::vector<Program> programs(const ExecutionStrategy& strategy) const;

  /// For running out of core on one rank. The search refers to the planner.
  TileSearch tile_search() const;
  std::optional<OutOfCore> choose_tiles(Index room) const;
  GraphReport report(const OutOfCore& plan) const;

  /// Makes `graph` run on `mesh`, with cuts that follow the input of that name.
  static void place(Graph& graph, const Mesh& mesh, const std::string& input);

 private:
  Graph build(const GraphRequest& request, const Placement& placement) const override;
  const Placement& placement() const override { return placement_; }
  std::string cache_key() const override { return {}; }
  std::vector<LayerSummary> layer_summaries() const override { return {}; }
  std::vector<WeightsSummary> weights_summaries() const override { return {}; }

  std::map<Mesh, Estimate> search(int ranks) const;

  Graph graph_;
  std::string input_;
  Placement placement_;
  Machine machine_;
  CostEstimator estimator_;
};

}  // namespace tilewise
