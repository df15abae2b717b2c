#pragma once

#include <map>

#include "compiler/program.hpp"
#include "compiler/storage.hpp"
#include "geometry/exchange_plan.hpp"

namespace tilewise {

/// A reduce-scatter or halo sum that is in flight.
struct Accumulation {
  /// The step that started the messages, if there are any.
  std::optional<int> start;
  Tile terms;
  std::vector<Tile> addends;
  Box owned;
  AxisOrder order;
  /// The total can overwrite this rank's own terms.
  bool in_place = false;
};

/// Appends steps to one rank's program. Work on empty boxes is left out.
class Emitter {
 public:
  explicit Emitter(int rank) : rank_(rank) {}

  int rank() const { return rank_; }
  /// The bytes of all messages so far, except all-reduces.
  Index bytes_sent() const { return bytes_sent_; }
  void set_cause(Cause cause) { cause_ = cause; }

  Tile allocate(Medium medium, const Box& box, const AxisOrder& order);
  /// Dense tiles in one buffer. An empty `order` means row-major, whatever their ranks.
  std::vector<Tile> allocate_together(Medium medium, const std::vector<Box>& boxes,
                                      const AxisOrder& order);
  Tile declare(const Declaration& variable);
  bool is_variable(const Tile& tile) const;
  Medium medium_of(const Tile& tile) const { return {tile.layout.dtype, program_.device(tile)}; }

  void feed(const std::string& name, const Shape& shape, const Tile& target);
  void compute(std::shared_ptr<const Op> op, NodeTypes types, const Box& loops,
               std::vector<Tile> operands, std::vector<Tile> results);
  void copy(const Tile& source, const Tile& target);
  void fill(const Tile& target, double value);
  /// `tile` itself if it is dense in `order`, else a copy that is.
  Tile densify(const Tile& tile, const AxisOrder& order);
  /// The same, in another type or on another device if need be.
  Tile densify(const Tile& tile, const AxisOrder& order, Medium medium);

  /// Starts an all-reduce of a tile's whole buffer over `group`. The first step to touch it waits.
  void all_reduce(const Tile& tile, std::vector<int> group, Reduction reduction);

  /// Reshards: returns this rank's box of `to`. `stored` holds its box of `from`, and also the
  /// result if that fits. Messages are dense in `order`.
  Tile redistribute(const Tile& stored, const Distribution& from, const Distribution& to,
                    const AxisOrder& order);
  /// Starts the same, where the boxes of `from` hold partial sums.
  Accumulation start_accumulating(const Tile& terms, const Distribution& from,
                                  const Distribution& to, const AxisOrder& order);
  /// Adds them in rank order, and returns the total. It may change the terms.
  Tile accumulate(const Accumulation& started);

  /// Waits for all messages, and pauses the run. Later steps read each buffer that is a key of
  /// `replaced` from its value instead.
  void yield(std::vector<Tile> outputs, std::map<int, int> replaced);

  Program finish(std::vector<Tile> outputs) &&;

 private:
  int emit(Step step);
  void wait(int start);
  void wait_for_all_reduces();
  void add(const Tile& term, const Tile& total);
  /// Starts sending parts of `source`, and receiving `received[i]` from `peers[i]`.
  std::optional<int> exchange(const Tile& source, const std::vector<Transfer>& sends,
                              std::vector<int> peers, std::vector<Tile> received,
                              const AxisOrder& order);

  int rank_;
  Cause cause_;
  Index bytes_sent_ = 0;
  Program program_;
  /// For each buffer that an all-reduce is working on, the step that started it.
  std::map<int, int> busy_;
  std::map<int, int> replaced_;
};

}  // namespace tilewise
