#include "backend/chain.hpp"

namespace tilewise {

int Chain::Link::followed(int tensor) const {
  const auto misses = [&](int loop) { return follower(accesses(tensor), loop) == Split::uncut; };
  return static_cast<int>(std::ranges::find_if(cuts, misses) - cuts.begin());
}

Call Chain::slab(const Link& link, const Position& at) const {
  Call call = link.call;
  for (int cut = 0; cut < count_of(pieces); ++cut) {
    const int loop = link.cuts[cut];
    Interval& trips = call.loops[loop];
    const Index size = trips.size() / pieces[cut];
    trips = {trips.begin + at[cut] * size, trips.begin + (at[cut] + 1) * size};
    for (int tensor = 0; tensor < call.tensors(); ++tensor) {
      const int axis = follower(link.accesses(tensor), loop);
      if (axis == Split::uncut) continue;
      Interval& held = call.layout(tensor).box[axis];
      held = intersect(held, link.accesses(tensor)[axis].window.reach(trips));
    }
  }
  for (int tensor = 0; tensor < call.tensors(); ++tensor) {
    if (link.places[tensor].kind == Place::Kind::stored) continue;
    Layout& layout = call.layout(tensor);
    layout = Layout::dense(layout.dtype, layout.box, link.call.layout(tensor).order());
  }
  return call;
}

}  // namespace tilewise
