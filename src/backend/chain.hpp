#pragma once

#include "backend/call.hpp"

namespace tilewise {

/// Calls that run slab by slab: one thread takes a slab through all of them, so what one writes is
/// still in cache for the next. Slabs are the even pieces of a few loops, and do not depend on each
/// other. A chain without cuts is a batch: its links do not depend on each other, and run side by
/// side.
struct Chain {
  /// Where a link finds one of its tensors.
  struct Place {
    enum class Kind : std::uint8_t {
      /// `index` counts among the chain's operands, or among its results if the link writes it.
      stored,
      /// The same for a result that several slabs contribute to.
      combined,
      /// No step outside the chain needs it, so each thread holds just one slab, in room `index`.
      scratch,
    };

    Kind kind = Kind::stored;
    int index = 0;
  };

  struct Link {
    Call call;
    Signature signature;
    /// The loop that each of the chain's cuts goes through.
    Axes cuts;
    /// For each of the call's tensors.
    std::vector<Place> places;

    const Accesses& accesses(int tensor) const {
      return call.writes(tensor) ? signature.results[tensor - count_of(call.operands)]
                                 : signature.operands[tensor];
    }
    /// How many of the cuts, from the first on, go through a tensor.
    int followed(int tensor) const;
  };

  /// A link's call for one slab. Tensors that are not `stored` are dense.
  Call slab(const Link& link, const Position& at) const;

  bool is_batch() const { return pieces.empty(); }

  /// For each cut, from the outermost in.
  Shape pieces;
  std::vector<Link> links;
  int rooms = 0;
};

}  // namespace tilewise
