#include "planner/planner.hpp"

#include "base/text.hpp"
#include "planner/search.hpp"

namespace tilewise {
namespace {

Fit best_of(const std::vector<Candidate>& candidates, Index room, const CostEstimator& estimator,
            const PeakBytes& peak_bytes) {
  std::vector<Fit> fits;
  std::vector<Index> seen;
  for (const Candidate& candidate : candidates) {
    if (std::ranges::count(seen, candidate.bytes()) > 0) continue;
    seen.push_back(candidate.bytes());
    fits.push_back(fit_into(room, candidate.strategy, estimator, peak_bytes));
  }
  return std::ranges::min(fits, {}, [](const Fit& fit) {
    return std::pair(!fit.fits, fit.fits ? fit.seconds : static_cast<double>(fit.bytes));
  });
}

Fit search_within(Index room, const Placement& start, const CostEstimator& estimator,
                  const PeakBytes& peak_bytes) {
  SplitSearch search(estimator, start);
  const Candidate plain = search.fastest();
  const Candidate refined = search.refine(plain);
  if (refined.bytes() <= room) {
    if (const Index bytes = peak_bytes(refined.strategy); bytes <= room)
      return {refined.strategy, refined.seconds(), bytes, true};
  }
  std::vector<Candidate> candidates = {search.smallest(), plain, refined};
  if (const auto modest = search.fastest_within(room)) candidates.push_back(*modest);
  return best_of(candidates, room, estimator, peak_bytes);
}

/// Doubles the ranks until the model fits, or until more of them stop helping.
std::optional<int> ranks_that_would_do(Index room, Placement placement,
                                       const CostEstimator& estimator) {
  const PeakBytes peak_bytes = [&](const ExecutionStrategy& some) {
    return estimator.peak_bytes(some);
  };
  Index before = std::numeric_limits<Index>::max();
  for (int stalls = 0; placement.ranks <= max_ranks && stalls < 2; placement.ranks *= 2) {
    const Fit fit = fit_into(room, SplitSearch(estimator, placement).smallest().strategy, estimator,
                             peak_bytes);
    if (fit.fits) return placement.ranks;
    stalls = 10 * fit.bytes / 9 > std::exchange(before, fit.bytes) ? stalls + 1 : 0;
    // Twice the ranks can at best halve the memory.
    for (Index bytes = fit.bytes / 2; bytes > room && placement.ranks < max_ranks / 2; bytes /= 2)
      placement.ranks *= 2;
  }
  return std::nullopt;
}

std::string in_whole_mebibytes(Index bytes) {
  return fmt::format("{}MiB", ceil_div(bytes, 1 << 20));
}

[[noreturn]] void reject_limit(Index limit, const Fit& least, const CostEstimator& estimator,
                               const PlannerOptions& planning) {
  const Index overhead = planning.overhead;
  const Placement& placement = estimator.model.placement();
  Placement larger = placement;
  if (planning.chooses_split) larger.ranks *= 2;
  const std::optional<int> ranks =
      limit > overhead ? ranks_that_would_do(limit - overhead, larger, estimator) : std::nullopt;
  reject(
      "the run needs {} per rank on {} rank(s), even with recomputation, but the limit is {}. Of "
      "that, {} is for the program and its data. Use --memory-limit={}{}.",
      format_bytes(least.bytes + overhead), placement.ranks, format_bytes(limit),
      format_bytes(overhead), in_whole_mebibytes(least.bytes + overhead),
      ranks ? fmt::format(", or {} ranks with --split=auto", *ranks)
            : "; more ranks would not be enough");
}

}  // namespace

ExecutionStrategy choose_strategy(const CostEstimator& estimator, const PlannerOptions& planning,
                                  const PeakBytes& peak_bytes) {
  const Placement& placement = estimator.model.placement();
  if (!planning.memory_limit) {
    if (!planning.chooses_split) return estimator.strategy_for(placement);
    SplitSearch search(estimator, placement);
    return search.refine(search.fastest()).strategy;
  }
  const Index room = *planning.memory_limit - planning.overhead;
  const auto in_tiles = [&]() -> std::optional<ExecutionStrategy> {
    const std::optional<OutOfCore> tiles = estimator.tile_search().choose(room);
    if (!tiles) return std::nullopt;
    return ExecutionStrategy{placement, {VariableShardings()}, std::nullopt, tiles};
  };
  const bool may_tile = planning.allows_out_of_core && placement.ranks == 1 && room > 0;
  // Micro-batches may make a step smaller.
  const bool must_tile = may_tile && estimator.main_request().batch == 1 &&
                         estimator.tile_search().has_step_above(room);
  if (const auto tiled = must_tile ? in_tiles() : std::nullopt) return *tiled;
  const Fit fit = planning.chooses_split
                      ? search_within(room, placement, estimator, peak_bytes)
                      : fit_into(room, estimator.strategy_for(placement), estimator, peak_bytes);
  if (fit.fits) return fit.strategy;
  if (const auto tiled = may_tile && !must_tile ? in_tiles() : std::nullopt) return *tiled;
  reject_limit(*planning.memory_limit, fit, estimator, planning);
}

}  // namespace tilewise
