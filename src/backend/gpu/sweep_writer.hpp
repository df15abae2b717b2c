#pragma once

#include "backend/gpu/sweep.hpp"

namespace tilewise::gpu {

/// Maps a sweep's iterations to threads, and generates its code.
///
/// An item is one iteration of the kept loops, or a vector of iterations. An item's reduction is
/// split over some lanes of a block, and over one block per part. Adjacent threads take adjacent
/// items or adjacent lanes, whichever gives coalesced accesses.
class SweepWriter {
 public:
  explicit SweepWriter(const Sweep& sweep);

  /// More than 1 if there are too few items to keep the GPU busy.
  Index useful_parts() const;
  /// Each part writes its own totals, so with several parts their places must depend on `part`.
  Action action(Index parts = 1) const;

 private:
  using Fold = Sweep::Fold;

  struct Loops {
    std::vector<std::string> names;
    /// The vector loop's extent is in vectors.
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
  /// The loads that are invariant across an item's iterations, or all the other loads.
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
