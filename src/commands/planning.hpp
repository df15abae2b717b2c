#pragma once

#include "commands/options.hpp"
#include "data/data.hpp"
#include "engine/device_options.hpp"
#include "lbann/model/model.hpp"
#include "planner/planner.hpp"

namespace tilewise {

/// How many ranks each trainer has, in a job of `job_ranks`.
int ranks_per_trainer(const Options& options, int job_ranks);

/// How many ranks this process runs as threads. In a job of several processes it is 1.
int rank_threads_for(const Options& options, int job_ranks);

/// Where the flags put a model, for a trainer in a job of `job_ranks`. `--split=auto` starts from
/// the samples.
Placement placement_of(const Options& options, int job_ranks);

/// The devices that a model needs, as the flags set them up.
DeviceOptions device_options(const Options& options, const Model& model, int threads,
                             Notices& notices);

/// What the flags leave to the planner, and what a rank of `threads` threads takes besides its
/// plan.
PlannerOptions planner_options(const Options& options, const Model& model, const Data& data,
                               int threads, Notices& notices);

/// Tells the estimator which fields a rank prefetches.
void count_prefetch(const Options& options, const Data& data, CostEstimator& estimator);

}  // namespace tilewise
