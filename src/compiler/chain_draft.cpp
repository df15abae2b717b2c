#include "compiler/chain_draft.hpp"

#include <numeric>

namespace tilewise {
namespace {

constexpr int most_cuts = 3;

/// From a tile's first byte to past its last.
Interval bytes_spanned(const Tile& tile) {
  Position last = tile.layout.shape();
  for (Index& coordinate : last) --coordinate;
  return {tile.offset,
          tile.offset + (dot(last, tile.layout.strides) + 1) * size_of(tile.layout.dtype)};
}

bool is_dense(const Tile& tile) { return tile.layout.is_dense(tile.layout.order()); }

/// True if two tiles of one buffer cover the same entries, in any shape.
bool coincide(const Tile& a, const Tile& b) {
  const bool is_alike =
      a.layout.shape() == b.layout.shape() && a.layout.strides == b.layout.strides;
  return bytes_spanned(a) == bytes_spanned(b) && (is_alike || (is_dense(a) && is_dense(b)));
}

}  // namespace

ChainDraft::ChainDraft(const Program& program, int first) : program_(program), first_(first) {
  if (!add_link()) return;
  Chain::Link& link = links_[0];
  const auto bytes = [&](int tensor) { return link.call.layout(tensor).bytes(); };
  const int largest = std::ranges::max(axis_range(0, link.call.tensors()), {}, bytes);
  const Layout& layout = link.call.layout(largest);
  for (const int axis : significant(layout.order(), layout.shape())) {
    const int loop = link.accesses(largest)[axis].loop;
    if (loop == Access::no_loop || count_of(link.cuts) == most_cuts) break;
    link.cuts.push_back(loop);
  }
  admit_last_link();
}

bool ChainDraft::add_link() {
  if (steps().end == std::ssize(program_.steps)) return false;
  const auto* compute = std::get_if<steps::Compute>(&program_.steps[steps().end].action);
  if (compute == nullptr || compute->chain) return false;
  const Call& call = compute->call;
  if (!links_.empty() && call.device != links_[0].call.device) return false;
  links_.push_back({call, call.op->signature(call.types)});
  return true;
}

void ChainDraft::admit_last_link() {
  const int last = count_of(links_) - 1;
  cuts_ = count_of(links_[last].cuts);
  for (int tensor = 0; tensor < links_[last].call.tensors(); ++tensor) {
    cuts_ = sound_cuts(tensor);
    uses_[tile(last, tensor).buffer].push_back({last, tensor});
  }
}

bool ChainDraft::extend() {
  if (cuts_ == 0 || !add_link()) return false;
  const int last = count_of(links_) - 1;
  Chain::Link& link = links_.back();
  for (int tensor = 0; tensor < link.call.tensors(); ++tensor) {
    for (const Use earlier : uses_[tile(last, tensor).buffer]) {
      Axes cuts = cuts_like(earlier, tensor);
      if (cuts.size() > link.cuts.size()) link.cuts = std::move(cuts);
    }
  }
  admit_last_link();
  return cuts_ > 0;
}

const Tile& ChainDraft::tile(int link, int tensor) const {
  const Step& step = program_.steps[first_ + link];
  return tensor < count_of(step.reads) ? step.reads[tensor]
                                       : step.writes[tensor - count_of(step.reads)];
}

std::optional<std::pair<Index, Index>> ChainDraft::cut_axis(Use use, int cut) const {
  const Chain::Link& link = links_[use.link];
  const int axis = follower(link.accesses(use.tensor), link.cuts[cut]);
  if (axis == Split::uncut) return std::nullopt;
  const Window& window = link.accesses(use.tensor)[axis].window;
  const Layout& layout = link.call.layout(use.tensor);
  if (window.span() != window.stride ||
      window.reach(link.call.loops[link.cuts[cut]]) != layout.box[axis]) {
    return std::nullopt;
  }
  return std::pair(layout.strides[axis], layout.box[axis].size());
}

Axes ChainDraft::cuts_like(Use earlier, int tensor) const {
  const Chain::Link& link = links_.back();
  const Layout& layout = link.call.layout(tensor);
  const Axes axes = significant(layout.order(), layout.shape());
  Axes loops;
  for (int cut = 0; cut < cuts_; ++cut) {
    const auto wanted = cut_axis(earlier, cut);
    const auto axis = std::ranges::find_if(axes, [&](int some) {
      return wanted == std::pair(layout.strides[some], layout.box[some].size());
    });
    if (axis == axes.end() || link.accesses(tensor)[*axis].loop == Access::no_loop) break;
    loops.push_back(link.accesses(tensor)[*axis].loop);
  }
  return loops;
}

int ChainDraft::sound_cuts(int tensor) const {
  const Use use{count_of(links_) - 1, tensor};
  const Chain::Link& link = links_.back();
  const Tile& own = tile(use.link, tensor);
  if (volume(own.layout.box) == 0) return 0;
  int cuts = cuts_;
  for (int cut = 0; cut < cuts; ++cut) {
    const int axis = follower(link.accesses(tensor), link.cuts[cut]);
    if (axis == Split::uncut) continue;
    const Access& access = link.accesses(tensor)[axis];
    // The slabs that contribute to one part of a result must be consecutive.
    const bool is_writable = cut_axis(use, cut) && link.followed(tensor) > cut;
    if (access.cyclic || access.reach || (link.call.writes(tensor) && !is_writable)) cuts = cut;
  }
  const auto others = uses_.find(own.buffer);
  if (others == uses_.end()) return cuts;
  for (const Use other : others->second) {
    const Tile& theirs = tile(other.link, other.tensor);
    const bool either_writes =
        link.call.writes(tensor) || links_[other.link].call.writes(other.tensor);
    if (!either_writes || intersect(bytes_spanned(own), bytes_spanned(theirs)).empty()) continue;
    if (!coincide(own, theirs)) return 0;
    for (int cut = 0; cut < cuts; ++cut) {
      if (!cut_axis(use, cut) || cut_axis(use, cut) != cut_axis(other, cut)) cuts = cut;
    }
  }
  return cuts;
}

Shape ChainDraft::finest_pieces() const {
  Shape pieces(cuts_, 0);
  for (const Chain::Link& link : links_) {
    for (int cut = 0; cut < cuts_; ++cut) {
      pieces[cut] = std::gcd(pieces[cut], link.call.loops[link.cuts[cut]].size());
    }
  }
  return pieces;
}

bool ChainDraft::is_scratch(int buffer, int cuts) const {
  const Buffer& whole = program_.buffers[buffer];
  return !whole.variable && intersect(whole.lifetime, steps()) == whole.lifetime &&
         std::ranges::all_of(uses_.at(buffer), [&](Use use) {
           return tile(use.link, use.tensor).layout.bytes() == whole.bytes &&
                  links_[use.link].followed(use.tensor) >= cuts;
         });
}

std::pair<Chain, Step> ChainDraft::build(int cuts) const {
  using enum Chain::Place::Kind;
  Chain chain{.links = links_};
  Step step{steps::Compute{links_[0].call}, {}, {}, program_.steps[first_].cause};
  std::map<int, int> rooms;
  for (const auto& [buffer, uses] : uses_) {
    if (!uses.empty() && is_scratch(buffer, cuts)) rooms[buffer] = chain.rooms++;
  }
  for (int i = 0; i < count_of(links_); ++i) {
    Chain::Link& link = chain.links[i];
    link.cuts.resize(cuts);
    std::get<steps::Compute>(step.action).causes.push_back(program_.steps[first_ + i].cause);
    for (int tensor = 0; tensor < link.call.tensors(); ++tensor) {
      if (const auto room = rooms.find(tile(i, tensor).buffer); room != rooms.end()) {
        link.places.push_back({scratch, room->second});
        continue;
      }
      const bool writes = link.call.writes(tensor);
      std::vector<Tile>& tiles = writes ? step.writes : step.reads;
      link.places.push_back(
          {writes && link.followed(tensor) < cuts ? combined : stored, count_of(tiles)});
      tiles.push_back(tile(i, tensor));
    }
  }
  return {std::move(chain), std::move(step)};
}

}  // namespace tilewise
