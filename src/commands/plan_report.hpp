#pragma once

#include "lbann/model/model.hpp"
#include "planner/cost_estimator.hpp"
#include "planner/gpu_work.hpp"

namespace tilewise {

/// One layer's predicted sharding and communication per step.
struct LayerReport {
  /// Its number in the file, or none for the objective.
  std::optional<int> layer;
  std::string name;
  /// Its output's shape, for a whole run of the graph. It is empty if the output is never computed.
  Shape shape;
  Shape tile;
  /// As in "sample=2,depth=2".
  std::string split;
  /// The name, shape and tile of each weights object that is split.
  std::vector<std::tuple<std::string, Shape, Shape>> weights;
  /// The bytes are those of the rank that sends the most.
  std::vector<Movement> movements;

  Index bytes_sent() const;
};

/// What `tilewise plan` shows.
struct PlanReport {
  ExecutionStrategy strategy;
  Index batch;
  std::vector<LayerReport> layers;
  /// The planned bytes of all ranks, or of the fullest of many.
  std::map<int, Index> peaks;
  Duration step;
  /// The disk space for running out of core.
  Index scratch_bytes = 0;
  /// That of the rank with the most memory.
  GpuWork gpu;

  Index peak() const;
};

PlanReport report_plan(const Model& model, const CostEstimator& estimator,
                       const ExecutionStrategy& strategy);

/// The mesh axes that cut something, and the ranks if they are not all of the job's.
std::string describe_split(const Split& split, int job_ranks);

/// The split, and anything that saves memory, in a few words.
std::string summarize(const ExecutionStrategy& strategy, const Model& model);

}  // namespace tilewise
