#pragma once

#include "planner/cost_estimator.hpp"

namespace tilewise {

struct Candidate {
  ExecutionStrategy strategy;
  Estimate estimate;

  double seconds() const { return estimate.time.total(); }
  Index bytes() const { return estimate.bytes; }
};

/// Looks for good splits of a model over the ranks of `start`, by the cost model.
class SplitSearch {
 public:
  SplitSearch(const CostEstimator& estimator, Placement start);

  /// The fastest strategy with one mesh for all layers.
  Candidate fastest();
  /// The one with the least memory. It shards the weights if that helps.
  Candidate smallest();
  /// Among the candidates so far.
  std::optional<Candidate> fastest_within(Index bytes) const;
  /// Gives groups of layers meshes of their own, wherever that gains clearly.
  Candidate refine(Candidate best) const;

 private:
  using Score = std::function<double(const Candidate&)>;

  Candidate assess(const Placement& placement) const;
  const Candidate& trial(const Mesh& mesh, bool shards);
  /// False if an axis has more ranks than any layer has entries along it, and than `before` had.
  bool is_sensible(const Mesh& mesh, const Mesh& before) const;
  Mesh first_guess() const;
  Mesh climb(Mesh mesh, const Score& score);

  const CostEstimator& estimator_;
  Placement start_;
  /// For each mesh axis, the longest axis of a layer's output that it is named for.
  std::array<Index, mesh_rank> extents_{};
  std::map<std::pair<Mesh, bool>, Candidate> tried_;
};

}  // namespace tilewise
