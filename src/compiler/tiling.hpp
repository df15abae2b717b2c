#pragma once

#include "compiler/partition.hpp"

namespace tilewise {

/// The boxes of a tensor that the tiles of the loops touch.
Distribution touched(const Distribution& loops, const Accesses& accesses, const Shape& shape);

/// The same for a result, which is partial where a sharded loop does not index it.
Distribution computed_by(const Distribution& loops, const Accesses& accesses, const Shape& shape);

/// The boxes that follow from the sharding of a node's loops.
Tiling tiling_of(const Graph& graph, const Node& node, Signature signature, const Split& loops);

/// Who owns a result once it is complete. Partial sums are reduce-scattered if that gives a
/// balanced `preferred` sharding.
Distribution owners(Distribution computed, Reduction reduction,
                    const std::optional<Split>& preferred);

}  // namespace tilewise
