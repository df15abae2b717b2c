#include "planner/planner.hpp"

#include "base/text.hpp"
#include "planner/search.hpp"

namespace tilewise {
namespace {

Fit best_of(const std::vector<Candidate>& candidates, Index room, const Survey& survey,
            const Fullest& fullest) {
  std::vector<Fit> fits;
  std::vector<Index> seen;
  for (const Candidate& candidate : candidates) {
    if (std::ranges::count(seen, candidate.bytes()) > 0) continue;
    seen.push_back(candidate.bytes());
    fits.push_back(fit_into(room, candidate.arrangement, survey, fullest));
  }
  return std::ranges::min(fits, {}, [](const Fit& fit) {
    return std::pair(!fit.fits, fit.fits ? fit.seconds : static_cast<double>(fit.bytes));
  });
}

Fit search_within(Index room, const Placement& start, const Survey& survey,
                  const Fullest& fullest) {
  SplitSearch search(survey, start);
  const Candidate plain = search.fastest();
  const Candidate refined = search.refine(plain);
  if (refined.bytes() <= room) {
    if (const Index bytes = fullest(refined.arrangement); bytes <= room)
      return {refined.arrangement, refined.seconds(), bytes, true};
  }
  std::vector<Candidate> candidates = {search.smallest(), plain, refined};
  if (const auto modest = search.fastest_within(room)) candidates.push_back(*modest);
  return best_of(candidates, room, survey, fullest);
}

/// Doubles the ranks until a search finds room, or until more of them stop helping.
std::optional<int> ranks_that_would_do(Index room, Placement placement, const Survey& survey) {
  const Fullest fullest = [&](const Arrangement& some) { return survey.peak_bytes(some); };
  Index before = std::numeric_limits<Index>::max();
  for (int stalls = 0; placement.ranks <= max_ranks && stalls < 2; placement.ranks *= 2) {
    const Fit fit =
        fit_into(room, SplitSearch(survey, placement).smallest().arrangement, survey, fullest);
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

[[noreturn]] void reject_limit(Index limit, const Fit& least, const Survey& survey,
                               const Brief& brief) {
  const Index overhead = brief.overhead;
  const Placement& placement = survey.model.placement();
  Placement larger = placement;
  if (brief.chooses_split) larger.ranks *= 2;
  const std::optional<int> ranks =
      limit > overhead ? ranks_that_would_do(limit - overhead, larger, survey) : std::nullopt;
  reject(
      "the run needs {} per rank on {} rank(s), even with recomputation, but the limit is {}. Of "
      "that, {} is for the program and its data. Use --memory-limit={}{}.",
      format_bytes(least.bytes + overhead), placement.ranks, format_bytes(limit),
      format_bytes(overhead), in_whole_mebibytes(least.bytes + overhead),
      ranks ? fmt::format(", or {} ranks with --split=auto", *ranks)
            : "; more ranks would not be enough");
}

}  // namespace

Arrangement choose_arrangement(const Survey& survey, const Brief& brief, const Fullest& fullest) {
  const Placement& placement = survey.model.placement();
  if (!brief.memory_limit) {
    if (!brief.chooses_split) return survey.arrange(placement);
    SplitSearch search(survey, placement);
    return search.refine(search.fastest()).arrangement;
  }
  const Index room = *brief.memory_limit - brief.overhead;
  const Fit fit = brief.chooses_split ? search_within(room, placement, survey, fullest)
                                      : fit_into(room, survey.arrange(placement), survey, fullest);
  if (!fit.fits) reject_limit(*brief.memory_limit, fit, survey, brief);
  return fit.arrangement;
}

}  // namespace tilewise
