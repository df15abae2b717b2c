#pragma once

#include <deque>

#include "compiler/buckets.hpp"
#include "compiler/emitter.hpp"

namespace tilewise {

/// Emits the scheduler's collectives, and records them for reports.
class Traffic {
 public:
  Traffic(const Graph& graph, const Partition& partition, Emitter& emitter);

  /// Attributes later collectives to this layer.
  void set_cause(int origin, Phase phase);

  /// This rank's box of `need`, given its own box of the value.
  Tile fetch(ValueId value, const Tile& stored, const Distribution& need, const AxisOrder& order);
  /// Where to compute a result that is all-reduced in a bucket.
  std::optional<Tile> place_in_bucket(Produced result, const AxisOrder& order);
  /// Starts to reduce the ranks' partial results.
  void combine(Produced result, const Tile& terms, const AxisOrder& order);
  /// Finishes that, and returns this rank's shard if it is now in another buffer.
  std::optional<Tile> total(ValueId value);

  std::vector<Movement> movements;

 private:
  ValueId value_of(Produced result) const {
    return graph_.nodes[result.node].results[result.result];
  }
  const Distribution& computed(Produced result) const {
    return partition_.tilings[result.node].results[result.result];
  }
  void note(Movement::Kind kind, const Distribution& from, const Distribution& to, Index bytes);
  Tile gather_by_sum(const Tile& stored, const Distribution& owned, const AxisOrder& order);
  void all_reduce(Produced result, Index bytes);
  void finish_oldest();

  const Graph& graph_;
  const Partition& partition_;
  Emitter& emitter_;
  Buckets buckets_;
  int origin_ = 0;
  Phase phase_ = Phase::forward;
  /// For the members of the buckets that have begun to fill.
  std::map<ValueId, Tile> places_;
  /// Gradients whose reduce-scatter is in flight, oldest first.
  std::deque<std::pair<ValueId, Accumulation>> in_flight_;
  std::map<ValueId, Tile> totals_;
};

}  // namespace tilewise
