#pragma once

#include "backend/gpu/sweep.hpp"

namespace tilewise::gpu {

/// Shares a sweep's iterations among threads, and writes its code.
///
/// An item is one iteration of the kept loops, or a vector of them. Its reduced iterations go to
/// some lanes of one block, and to as many blocks as there are parts. Neighbouring threads take
/// whichever of items and lanes lie side by side in memory.
class SweepWriter {
 public:
  explicit SweepWriter(const Sweep& sweep);

  /// More than 1 if there are too few items to keep the GPU busy.
  Index useful_parts() const;
  /// Each part writes its own totals, so the places of those depend on `part` if there are several.
  Action action(Index parts = 1) const;

 private:
  using Fold = Sweep::Fold;

  struct Loops {
    std::vector<std::string> names;
    /// The vector loop's counts vectors.
    Shape extents;
    Index vector = 1;

    Index trips() const { return entries(extents); }
  };

  Index choose_vector() const;
  Index choose_lanes() const;
  Index item_blocks() const { return ceil_div(kept_.trips(), block_threads / lanes_); }

  /// A call of `load` or `store` on `count` numbers.
  std::string access(std::string_view verb, const std::string& numbers, const Sweep::Place& place,
                     int address, Index count) const;
  /// Those that are the same in all of an item's iterations, or the rest.
  std::string loads(bool invariant) const;
  std::string iteration() const;
  std::string reduction(Index parts) const;
  std::string finish(int output) const;

  const Sweep& sweep_;
  bool reduces_rows_;
  Index vector_;
  Loops kept_;
  Loops reduced_;
  Index lanes_;
};

}  // namespace tilewise::gpu
