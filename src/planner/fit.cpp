#include "planner/fit.hpp"

#include <numeric>

namespace tilewise {
namespace {

/// Each budget is this fraction of the one before.
constexpr double budget_step = 0.75;
/// The search ends after this many budgets in a row have saved nothing.
constexpr int patience = 2;
/// How often the gap between a budget that fits and one that does not is halved.
constexpr int bisections = 2;

/// Finds the largest activation budget with which a strategy fits.
class BudgetSearch {
 public:
  BudgetSearch(Index room, ExecutionStrategy strategy, const CostEstimator& estimator,
               const PeakBytes& peak_bytes)
      : room_(room),
        strategy_(std::move(strategy)),
        estimator_(estimator),
        peak_bytes_(peak_bytes) {}

  /// The sequence of budgets does not depend on the limit, so a higher limit never does worse.
  Fit run() {
    const Estimate plain = estimator_.estimate(strategy_);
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
    least.bytes = std::max(least.bytes, peak_bytes_(least.strategy));
    return least;
  }

 private:
  Fit judge(const Estimate& estimate) const {
    const Index exact = estimate.bytes <= room_ ? peak_bytes_(strategy_) : estimate.bytes;
    return {strategy_, estimate.time.total(), estimate.bytes, exact <= room_};
  }

  Fit attempt(Index budget) {
    strategy_.options.budget = budget;
    return judge(estimator_.estimate(strategy_));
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
  ExecutionStrategy strategy_;
  const CostEstimator& estimator_;
  const PeakBytes& peak_bytes_;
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

Fit fit_into(Index room, ExecutionStrategy strategy, const CostEstimator& estimator,
             const PeakBytes& peak_bytes) {
  Fit best = BudgetSearch(room, strategy, estimator, peak_bytes).run();
  const std::vector<Index> sizes =
      micro_batch_sizes(estimator.main_request().batch, strategy.placement.default_mesh().sample);
  if ((best.fits && !best.strategy.options.budget) || sizes.empty() ||
      !estimator.samples_are_independent()) {
    return best;
  }
  const auto with = [&](Index size) {
    strategy.micro_batch = size;
    return BudgetSearch(room, strategy, estimator, peak_bytes).run();
  };
  const Fit smallest = with(sizes.back());
  if (!smallest.fits) return best.fits || best.bytes <= smallest.bytes ? best : smallest;
  for (const Index size : sizes) {
    const Fit next = size == sizes.back() ? smallest : with(size);
    if (next.fits && (!best.fits || next.seconds < best.seconds)) best = next;
    if (next.fits && !next.strategy.options.budget) break;
  }
  return best;
}

}  // namespace tilewise
