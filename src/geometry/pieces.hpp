#pragma once

#include "geometry/box.hpp"

namespace tilewise {

/// The interval of one tensor axis at each coordinate of a mesh axis. Even cuts take no room, so a
/// mesh of many ranks costs no more than a small one.
class Pieces {
 public:
  Pieces() = default;
  Pieces(Index extent, int parts) : extent_(extent), parts_(parts) {}
  /// The intervals may be empty, overlap or leave gaps.
  Pieces(Index extent, std::vector<Interval> listed);

  Interval operator[](int part) const;
  Index longest() const;
  /// True if they cover the axis exactly once.
  bool is_partition() const;
  /// The parts that meet `range`, in ascending order.
  std::vector<int> meeting(Interval range) const;

  bool operator==(const Pieces&) const = default;

 private:
  Index extent_ = 0;
  int parts_ = 0;
  /// Empty for even cuts.
  std::vector<Interval> listed_;
};

}  // namespace tilewise
