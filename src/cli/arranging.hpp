#pragma once

#include "cli/options.hpp"
#include "io/data.hpp"
#include "planner/planner.hpp"

namespace tilewise {

/// How many ranks each trainer has, in a job of `job_ranks`.
int ranks_per_trainer(const Options& options, int job_ranks);

/// Where the flags put a model, for a trainer in a job of `job_ranks`. `--split=auto` starts from
/// the samples.
Placement placement_of(const Options& options, int job_ranks);

/// What the flags leave to the planner, and what a rank of `threads` threads takes besides its
/// plan.
Brief brief_of(const Options& options, const Model& model, const Data& data, int threads,
               Notices& notices);

/// Tells the survey which fields a rank holds two runs' worth of, besides its plan's own.
void count_prefetch(const Options& options, const Data& data, Survey& survey);

}  // namespace tilewise
