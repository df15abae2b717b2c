#pragma once

#include <array>

#include "geometry/box.hpp"

namespace tilewise::cpu {

/// Evenly spaced runs of contiguous floats.
struct Runs {
  const float* first = nullptr;
  Index count = 0;
  Index length = 0;
  Index stride = 0;
};

/// Memory that is needed after a matrix product, which prefetches it bit by bit. So main memory
/// works while the processor multiplies.
class PrefetchQueue {
 public:
  /// For at most two operands.
  void push(Runs runs) {
    if (runs.count <= 0 || runs.length <= 0) return;
    if (runs.stride == runs.length) runs = {runs.first, 1, runs.count * runs.length, 0};
    queue_[end_++] = runs;
  }

  /// Sets the least rate at which so many register tiles of one depth get through the queue, up to
  /// a cache line for each step of their sums. Returns how many of them it takes.
  Index spread_over(Index tiles, Index depth) {
    for (rate_ = 2;; rate_ += rate_ < 8 ? 2 : 4) {
      Index needed = 0;
      for (Index i = 0; i < end_; ++i)
        needed += queue_[i].count * ceil_div(queue_[i].length, rate_ * depth);
      if (needed <= tiles || rate_ == 16) return needed;
    }
  }

  bool empty() const { return front_ == end_; }
  /// In floats for each step of a sum.
  Index rate() const { return rate_; }

  /// Removes the floats that a sum of so many steps prefetches, and returns the first.
  const float* pop(Index depth) {
    Runs& runs = queue_[front_];
    const float* first = runs.first + offset_;
    offset_ += rate_ * depth;
    if (offset_ >= runs.length) {
      offset_ = 0;
      runs.first += runs.stride;
      if (--runs.count == 0) ++front_;
    }
    return first;
  }

 private:
  std::array<Runs, 2> queue_;
  Index front_ = 0;
  Index end_ = 0;
  Index offset_ = 0;
  Index rate_ = 0;
};

}  // namespace tilewise::cpu
