#pragma once

#include "planner/cost_model.hpp"
#include "planner/execution_strategy.hpp"
#include "planner/tile_search.hpp"

namespace tilewise {

/// A quick estimate for the first request of a workload, on the ranks that have the most work.
struct Estimate {
  Duration time;
  /// Without the kernels' workspaces.
  Index bytes = 0;
  Index arena_bytes = 0;
};

/// Above this, a rank's planned memory leaves out the kernels' workspaces, since building kernels
/// for such tiles takes minutes.
inline constexpr Index most_exact_bytes = Index{16} << 30;

/// The ranks whose memory bounds that of all. In a small job it is each of them. In a large one it
/// is one from each of the fullest few sets of ranks whose tiles are equally large.
std::vector<int> fullest_ranks(const SplitGraph& split);

/// Estimates the time and memory of a model's execution strategies, without running them or
/// communicating.
class CostEstimator {
 public:
  /// `workload` has every kind of mini-batch of the run, and the heaviest first.
  CostEstimator(const GraphSource& definition, const Backends& devices,
                std::vector<GraphRequest> workload, Machine machine)
      : model(definition), backends(devices), workload_(std::move(workload)), machine_(machine) {}

  /// Chooses the variables' shardings, with no activation checkpointing or micro-batches.
  ExecutionStrategy strategy_for(const Placement& placement) const;
  /// Fewer chains make for a quicker and rougher figure.
  Estimate estimate(const ExecutionStrategy& strategy,
                    Chaining chains = Chaining::worthwhile) const;
  /// A rank's exact memory, for the whole workload.
  Index planned_bytes(const ExecutionStrategy& strategy, int rank) const;
  /// The same for the fullest ranks. It is exact up to `most_exact_bytes`.
  std::map<int, Index> peaks(const ExecutionStrategy& strategy) const;
  Index peak_bytes(const ExecutionStrategy& strategy) const;

  /// For the first request, on one rank. The search refers to the estimator.
  TileSearch tile_search() const;
  OutOfCoreReport report(const OutOfCore& plan) const;

  SplitGraph split_graph(const ExecutionStrategy& strategy, const GraphRequest& request) const;
  /// The first graph of the heaviest mini-batch.
  SplitGraph heaviest(const ExecutionStrategy& strategy) const;
  const GraphRequest& main_request() const { return workload_.front(); }
  /// True if no layer lets one sample of a mini-batch affect another.
  bool samples_are_independent() const;

  const GraphSource& model;
  Backends backends;
  /// The inputs that are prefetched.
  std::set<std::string> prefetched;
  /// One rank loads them for all. Every rank is planned as if it were that one.
  bool is_scattered = false;

 private:
  std::map<int, Index> bytes_of(const ExecutionStrategy& strategy, const std::vector<int>& ranks,
                                Index exact_up_to) const;

  std::vector<GraphRequest> workload_;
  Machine machine_;
};

}  // namespace tilewise
