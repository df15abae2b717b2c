#pragma once

#include <vector>

#include "geometry/distribution.hpp"

namespace tilewise {

struct Transfer {
  int peer;
  Box box;
};

/// One rank's transfers for a resharding: at most one box each way per peer, in rank order. Data
/// that the rank already holds appears in `receives`, with the rank itself as the peer.
struct ExchangePlan {
  std::vector<Transfer> sends;
  std::vector<Transfer> receives;
};

/// A quick check, without computing any rank's boxes: if true, no message is needed.
bool is_local(const Distribution& from, const Distribution& to);

/// Received boxes overlap where `from` is partial or its pieces overlap; the receiver adds them.
/// Among replicas, a rank reads the one at its own mesh coordinates.
ExchangePlan plan_exchange(const Distribution& from, const Distribution& to, int rank);

}  // namespace tilewise
