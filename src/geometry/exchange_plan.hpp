#pragma once

#include <vector>

#include "geometry/distribution.hpp"

namespace tilewise {

struct Transfer {
  int peer;
  Box box;
};

/// What one rank moves to turn one distribution into another: at most one box each way per peer,
/// in rank order. What it has already appears among `receives`, with itself as the peer.
struct ExchangePlan {
  std::vector<Transfer> sends;
  std::vector<Transfer> receives;
};

/// True if it is plain, without looking at any rank's boxes, that no message is needed.
bool is_local(const Distribution& from, const Distribution& to);

/// Received boxes overlap where `from` is partial or its pieces overlap; the receiver adds them.
/// Of several copies, a rank reads the one at its own coordinates.
ExchangePlan plan_exchange(const Distribution& from, const Distribution& to, int rank);

}  // namespace tilewise
