#pragma once

#include "backend/cpu/parallel.hpp"
#include "backend/nest.hpp"

namespace tilewise::cpu {

/// Shares out the lines along one axis of two tensors, whose other axes are alike. Lines that lie
/// side by side in both go to one thread together, so that its inner loop is contiguous.
class AxisWalk {
 public:
  static constexpr Index most_lines = 1024;

  AxisWalk(const Layout& first, const Layout& second, int axis, int threads)
      : threads_(threads_for(std::max(volume(first.box), volume(second.box)), threads)) {
    Shape others = second.shape();
    others[axis] = 1;
    outer_ = make_nest(others, second.order(), {first, second});
    if (outer_.back().strides == Strides{1, 1}) run_ = take_loop(outer_).extent;
  }

  double busy_threads() const {
    return busy_with(trip_count(outer_) * ceil_div(run_, most_lines), threads_);
  }

  /// Calls `body(first_offset, second_offset, lines)`.
  template <class Body> void operator()(const Body& body) const {
    const Index chunks = ceil_div(run_, most_lines);
    parallel_for(threads_, trip_count(outer_) * chunks, [&](Index item) {
      const Index line = item % chunks * most_lines;
      body(offset_at(outer_, 0, item / chunks) + line, offset_at(outer_, 1, item / chunks) + line,
           std::min(most_lines, run_ - line));
    });
  }

 private:
  int threads_;
  Nest outer_;
  Index run_ = 1;
};

}  // namespace tilewise::cpu
