#include "planner/fit.hpp"

#include <numeric>

namespace tilewise {
namespace {

/// Each budget is this share of the one before.
constexpr double budget_step = 0.75;
/// The budgets end after this many in a row have saved nothing.
constexpr int patience = 2;
/// How often the gap between a budget that fits and one that does not is halved.
constexpr int bisections = 2;

/// Finds the largest budget for an arrangement that lets it fit.
class Descent {
 public:
  Descent(Index room, Arrangement arrangement, const Survey& survey, const Fullest& fullest)
      : room_(room), arrangement_(std::move(arrangement)), survey_(survey), fullest_(fullest) {}

  /// The falling budgets do not depend on the room, so more room never does worse.
  Fit run() {
    const Estimate plain = survey_.estimate(arrangement_);
    Fit least = judge(plain);
    if (least.fits) return least;
    Index budget = plain.arena_bytes;
    for (int idle = 0; idle < patience; ++idle) {
      const Index before =
          std::exchange(budget, static_cast<Index>(budget_step * static_cast<double>(budget)));
      const Fit next = attempt(budget);
      if (next.fits) return loosen(next, budget, before);
      if (next.bytes < least.bytes - least.bytes / 100) {
        least = next;
        idle = -1;
      }
    }
    least.bytes = std::max(least.bytes, fullest_(least.arrangement));
    return least;
  }

 private:
  Fit judge(const Estimate& estimate) const {
    const Index exact = estimate.bytes <= room_ ? fullest_(arrangement_) : estimate.bytes;
    return {arrangement_, estimate.time.total(), estimate.bytes, exact <= room_};
  }

  Fit attempt(Index budget) {
    arrangement_.options.budget = budget;
    return judge(survey_.estimate(arrangement_));
  }

  Fit loosen(Fit best, Index fitting, Index failing) {
    for (int i = 0; i < bisections; ++i) {
      const Index middle = std::midpoint(fitting, failing);
      const Fit next = attempt(middle);
      (next.fits ? fitting : failing) = middle;
      if (next.fits && next.seconds < best.seconds) best = next;
    }
    return best;
  }

  Index room_;
  Arrangement arrangement_;
  const Survey& survey_;
  const Fullest& fullest_;
};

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
  Fit best = Descent(room, arrangement, survey, fullest).run();
  const std::vector<Index> sizes =
      micro_batch_sizes(survey.main_request().batch, arrangement.placement.default_mesh().sample);
  if ((best.fits && !best.arrangement.options.budget) || sizes.empty() ||
      !survey.samples_are_independent()) {
    return best;
  }
  const auto with = [&](Index size) {
    arrangement.micro_batch = size;
    return Descent(room, arrangement, survey, fullest).run();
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
