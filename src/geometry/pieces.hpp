#pragma once

#include "geometry/box.hpp"

namespace tilewise {

/// The interval of one tensor axis at each coordinate of a mesh axis. Even splits store no list, so
/// their size does not grow with the number of ranks.
class Pieces {
 public:
  Pieces() = default;
  Pieces(Index extent, int parts) : extent_(extent), parts_(parts) {}
  /// The intervals may be empty, overlap or leave gaps.
  Pieces(Index extent, std::vector<Interval> listed);

  Interval operator[](int part) const;
  Index longest() const;
  /// True if the intervals cover the axis exactly once.
  bool is_partition() const;
  /// The parts that overlap `range`, in ascending order.
  std::vector<int> overlapping(Interval range) const;

  bool operator==(const Pieces&) const = default;

 private:
  Index extent_ = 0;
  int parts_ = 0;
  /// Empty for an even split.
  std::vector<Interval> listed_;
};

}  // namespace tilewise
