#include "compiler/chains.hpp"

#include <set>

#include "compiler/chain_draft.hpp"
#include "compiler/expansions.hpp"
#include "compiler/reuse.hpp"

namespace tilewise {
namespace {

using Kind = Chain::Place::Kind;

constexpr Index most_links = 12;
/// Each slab size that is tried is at least this many times smaller than the one before.
constexpr double size_ratio = 1.9;
/// The costs per byte of repacking, in each slab, an operand that is not cut, such as a filter, and
/// of accumulating a reduced result in double.
constexpr double repeat_cost = 8;
constexpr double combining_cost = 24;

/// Not materializing a tensor of more than `bulk_bytes` is worth this much time per byte.
constexpr Index bulk_bytes = Index{32} << 20;
constexpr double memory_worth = 32;

/// The cost per byte of a slab that cuts a tensor's rows into pieces of a few cache lines.
constexpr double shredding_cost = 32;

bool is_shredded(const Layout& slab, const Layout& whole) {
  const Axes axes = significant(whole.order(), whole.shape());
  const auto length = [&](const Layout& layout) { return layout.box[axes.back()].size(); };
  return axes.size() > 1 && length(slab) < std::min<Index>(length(whole), 64);
}

/// What a step or a chain does with one tile.
struct TileUse {
  Index bytes = 0;
  Index slab_bytes = 0;
  bool is_written = false;
  bool is_scratch = false;
  std::set<int> links;

  /// A write also reads the cache line.
  Index moved() const { return is_written ? 2 * bytes : bytes; }
};

struct TileUses {
  TileUse& add(const Tile& tile, Index slab_bytes, bool writes) {
    TileUse& touch = all[{tile.buffer, tile.offset}];
    touch.bytes = tile.layout.bytes();
    touch.slab_bytes = slab_bytes;
    touch.is_written |= writes;
    return touch;
  }

  std::map<std::pair<int, Index>, TileUse> all;
};

struct Candidate {
  Chain chain;
  Step step;
  Interval steps;
  /// In matmul FLOPs, per thread.
  double saving = 0;
};

class ChainFinder {
 public:
  ChainFinder(const Program& program, const Backend& backend, bool at_any_cost)
      : program_(program),
        backend_(backend),
        caches_(backend.caches()),
        at_any_cost_(at_any_cost) {}

  /// The best chain that begins with a step.
  std::optional<Candidate> best_from(int first) const {
    const Step& step = program_.steps[first];
    if (!at_any_cost_ && bytes_of(step.reads) + bytes_of(step.writes) < caches_.near_bytes)
      return std::nullopt;
    std::optional<Candidate> best;
    ChainDraft draft(program_, first);
    for (double apart = 0; draft.steps().size() < most_links && draft.extend();) {
      if (apart == 0) apart = time_alone(step);
      apart += time_alone(program_.steps[draft.steps().end - 1]);
      try_pieces(draft, apart, best);
    }
    return best;
  }

 private:
  double byte_cost(Index footprint) const {
    return caches_
        .byte_costs[footprint <= caches_.near_bytes ? 0 : (footprint <= caches_.far_bytes ? 1 : 2)];
  }

  double barrier() const { return caches_.threads > 1 ? caches_.barrier_cost : 0; }

  double time_alone(const Step& step) const {
    TileUses touches;
    for (const Tile& tile : step.reads) touches.add(tile, tile.layout.bytes(), false);
    for (const Tile& tile : step.writes) touches.add(tile, tile.layout.bytes(), true);
    Index moved = 0;
    for (const auto& [place, touch] : touches.all) moved += touch.moved() / caches_.threads;
    return backend_.work(std::get<steps::Compute>(step.action).call) / caches_.threads +
           static_cast<double>(moved) * byte_cost(moved) + caches_.call_cost + barrier();
  }

  /// Tries ever smaller slabs, cutting each loop all the way before the next.
  void try_pieces(const ChainDraft& draft, double apart, std::optional<Candidate>& best) const {
    const Shape finest = draft.finest_pieces();
    double tried = 1;
    for (int cuts = 1; cuts <= count_of(finest); ++cuts) {
      auto [chain, step] = draft.build(cuts);
      chain.pieces.assign(finest.begin(), finest.begin() + cuts);
      for (Index count = 2; count <= finest[cuts - 1]; ++count) {
        chain.pieces.back() = count;
        const Index slabs = entries(chain.pieces);
        if (slabs > caches_.most_slabs) return;
        if (finest[cuts - 1] % count != 0 || static_cast<double>(slabs) < size_ratio * tried)
          continue;
        tried = static_cast<double>(slabs);
        const auto [time, footprint] = time_of(draft, chain);
        const double saving =
            at_any_cost_ ? static_cast<double>(draft.steps().size() * cuts) : apart - time;
        if (saving > (best ? best->saving : 0) && backend_.can_run(chain))
          best = {chain, step, draft.steps(), saving};
        if (!at_any_cost_ && 2 * footprint < caches_.near_bytes &&
            slabs >= Index{4} * caches_.threads)
          return;
      }
      if (entries(chain.pieces) == 1) return;
    }
  }

  /// The time that a chain takes, and the bytes that a slab needs to keep in cache.
  std::pair<double, Index> time_of(const ChainDraft& draft, const Chain& chain) const {
    const Index slabs = entries(chain.pieces);
    Position middle = chain.pieces;
    for (Index& piece : middle) piece /= 2;
    TileUses touches;
    double time = 0;
    for (int i = 0; i < count_of(chain.links); ++i) {
      const Chain::Link& link = chain.links[i];
      const Call slab = chain.slab(link, middle);
      time += backend_.work(slab) + caches_.call_cost;
      for (int tensor = 0; tensor < slab.tensors(); ++tensor) {
        const Index bytes = slab.layout(tensor).bytes();
        if (link.followed(tensor) < count_of(chain.pieces)) {
          time += (slab.writes(tensor) ? combining_cost : repeat_cost) * static_cast<double>(bytes);
        }
        if (is_shredded(slab.layout(tensor), link.call.layout(tensor)))
          time += shredding_cost * static_cast<double>(bytes);
        TileUse& touch = touches.add(draft.tile(i, tensor), bytes, slab.writes(tensor));
        touch.is_scratch = link.places[tensor].kind == Kind::scratch;
        touch.links.insert(i);
      }
    }
    Index footprint = 0;
    Index cached = 0;
    Index moved = 0;
    Index spared = 0;
    for (const auto& [place, touch] : touches.all) {
      if (touch.links.size() > 1) footprint += touch.slab_bytes;
      cached += touch.slab_bytes * (std::ssize(touch.links) - (touch.is_scratch ? 0 : 1));
      if (!touch.is_scratch) moved += touch.moved();
      if (touch.is_scratch && touch.bytes > bulk_bytes)
        spared += touch.bytes - touch.slab_bytes * caches_.threads;
    }
    const double whole = static_cast<double>(moved) * byte_cost(moved / caches_.threads) -
                         static_cast<double>(spared) * memory_worth;
    time += static_cast<double>(cached) * byte_cost(footprint) + whole / static_cast<double>(slabs);
    return {time * static_cast<double>(ceil_div(slabs, caches_.threads)) + barrier(), footprint};
  }

  const Program& program_;
  const Backend& backend_;
  Caches caches_;
  bool at_any_cost_;
};

}  // namespace

void form_chains(Program& program, const Backends& backends, Chaining which) {
  const int count = count_of(program.steps);
  // Dynamic programming from the end: the best saving from each step on, and its first chain.
  std::vector<double> savings(count + 1, 0);
  std::vector<std::optional<Candidate>> chosen(count);
  for (int first = count - 1; first >= 0; --first) {
    savings[first] = savings[first + 1];
    if (which == Chaining::from_expansions && !is_expansion(program.steps[first])) continue;
    const ChainFinder finder(program, *backends[program.device(program.steps[first])],
                             which == Chaining::at_any_cost);
    std::optional<Candidate> found = finder.best_from(first);
    if (!found || found->saving + savings[found->steps.end] <= savings[first]) continue;
    savings[first] = found->saving + savings[found->steps.end];
    chosen[first] = std::move(found);
  }
  std::vector<int> kept;
  for (int first = 0; first < count;) {
    kept.push_back(first);
    std::optional<Candidate>& found = chosen[first];
    if (found) {
      std::get<steps::Compute>(found->step.action).chain =
          std::make_shared<Chain>(std::move(found->chain));
      program.steps[first] = std::move(found->step);
    }
    first = found ? static_cast<int>(found->steps.end) : first + 1;
  }
  program.select_steps(kept);
  measure_lifetimes(program);
}

}  // namespace tilewise
