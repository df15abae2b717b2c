#pragma once

#include "backend/call.hpp"

namespace tilewise {

/// Calls that are loop-tiled together: one thread runs all of them on one slab, so each call's
/// output is still in cache for the next. Slabs are independent, equal pieces of a few loops. A
/// chain without cuts is a batch: its links are independent, and run in parallel.
struct Chain {
  /// Where one of a link's tensors is stored.
  struct Place {
    enum class Kind : std::uint8_t {
      /// `index` is into the chain's operands, or into its results if the link writes the tensor.
      stored,
      /// Like `stored`, for a result that is reduced across slabs.
      combined,
      /// Used only inside the chain, so each thread holds one slab, in scratch buffer `index`.
      scratch,
    };

    Kind kind = Kind::stored;
    int index = 0;
  };

  struct Link {
    Call call;
    Signature signature;
    /// For each of the chain's cuts, the loop of this link that it splits.
    Axes cuts;
    /// One for each of the call's tensors.
    std::vector<Place> places;

    const Accesses& accesses(int tensor) const {
      return call.writes(tensor) ? signature.results[tensor - count_of(call.operands)]
                                 : signature.operands[tensor];
    }
    /// The number of leading cuts that split the tensor.
    int followed(int tensor) const;
  };

  /// A link's call for one slab. Tensors that are not `stored` are dense.
  Call slab(const Link& link, const Position& at) const;

  bool is_batch() const { return pieces.empty(); }

  /// The number of pieces of each cut, outermost first.
  Shape pieces;
  std::vector<Link> links;
  int rooms = 0;
};

}  // namespace tilewise
