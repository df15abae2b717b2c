#pragma once

#include "cli/options.hpp"
#include "planner/planner.hpp"
#include "train/job.hpp"

namespace tilewise {

/// Where the flags put a model, in a job of `job_ranks`. `--split=auto` starts from the samples.
Placement placement_of(const Options& options, int job_ranks);

/// What the flags leave to the planner, and what a rank of `threads` threads takes besides its
/// plan.
Brief brief_of(const Options& options, const Job& job, int threads, Notices& notices);

}  // namespace tilewise
