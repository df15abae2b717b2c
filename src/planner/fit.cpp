#include "planner/fit.hpp"

namespace tilewise {
namespace {

/// Each budget is this share of the one before.
constexpr double budget_step = 0.9;
/// The budgets end after this many in a row have saved nothing.
constexpr int patience = 4;

/// Tries ever smaller budgets. They do not depend on `room`, so more room never does worse.
Fit descend(Index room, Arrangement arrangement, const Survey& survey, const Fullest& fullest) {
  std::optional<Fit> least;
  for (int idle = 0; idle < patience; ++idle) {
    const Estimate estimate = survey.estimate(arrangement);
    Fit rung{arrangement, estimate.time.total(), estimate.bytes, false};
    if (rung.bytes <= room) {
      const Index exact = fullest(arrangement);
      if (exact <= room) return {arrangement, rung.seconds, exact, true};
    }
    if (!least || rung.bytes < least->bytes) {
      least = std::move(rung);
      idle = -1;
    }
    const Index last = arrangement.options.budget.value_or(estimate.arena_bytes);
    arrangement.options.budget = static_cast<Index>(budget_step * static_cast<double>(last));
  }
  Fit result = least.value_or(Fit{});
  result.bytes = std::max(result.bytes, fullest(result.arrangement));
  return result;
}

/// Halves of halves, in whole samples for each sample rank, from the largest down.
std::vector<Index> micro_batch_sizes(Index batch, Index sample_ranks) {
  std::vector<Index> sizes;
  for (Index each = ceil_div(batch, sample_ranks); each > 1;) {
    each = ceil_div(each, 2);
    sizes.push_back(each * sample_ranks);
  }
  return sizes;
}

}  // namespace

Fit fit_into(Index room, Arrangement arrangement, const Survey& survey, const Fullest& fullest) {
  Fit best = descend(room, arrangement, survey, fullest);
  const std::vector<Index> sizes =
      micro_batch_sizes(survey.main_request().batch, arrangement.placement.default_mesh().sample);
  if ((best.fits && !best.arrangement.options.budget) || sizes.empty() ||
      !survey.samples_are_independent()) {
    return best;
  }
  const auto with = [&](Index size) {
    arrangement.micro_batch = size;
    return descend(room, arrangement, survey, fullest);
  };
  const Fit smallest = with(sizes.back());
  if (!smallest.fits) return best.fits || best.bytes <= smallest.bytes ? best : smallest;
  for (const Index size : sizes) {
    const Fit next = size == sizes.back() ? smallest : with(size);
    if (next.fits && (!best.fits || next.seconds < best.seconds)) best = next;
    if (next.fits && !next.arrangement.options.budget) break;
  }
  return best;
}

}  // namespace tilewise
