#pragma once

#include <map>

#include "compiler/program.hpp"
#include "geometry/exchange_plan.hpp"

namespace tilewise {

/// Appends steps to one rank's program. Work on empty boxes is left out.
class Emitter {
 public:
  explicit Emitter(int rank) : rank_(rank) {}

  int rank() const { return rank_; }
  void set_origin(int origin) { origin_ = origin; }

  Tile allocate(DType dtype, const Box& box, const AxisOrder& order);
  Tile declare(const Declaration& variable);
  bool is_variable(const Tile& tile) const;

  void feed(const std::string& name, const Shape& shape, const Tile& target);
  void compute(std::shared_ptr<const Op> op, NodeTypes types, const Box& loops,
               std::vector<Tile> operands, std::vector<Tile> results);
  void copy(const Tile& source, const Tile& target);
  void fill(const Tile& target, double value);
  /// `tile` itself if it is dense in `order`, else a copy that is.
  Tile densify(const Tile& tile, const AxisOrder& order);

  /// Starts combining a dense tile over `group`. The first step to touch it waits.
  void all_reduce(const Tile& tile, std::vector<int> group, Reduction reduction);

  /// Gives this rank its box of `to`. `stored` holds its box of `from`, and is used for the result
  /// too if it has the room. Messages are dense in `order`.
  Tile redistribute(const Tile& stored, const Distribution& from, const Distribution& to,
                    const AxisOrder& order);
  /// The same, where the boxes of `from` hold terms to add, in rank order. It may change `terms`.
  Tile accumulate(const Tile& terms, const Distribution& from, const Distribution& to,
                  const AxisOrder& order);

  Program finish(std::vector<Tile> outputs) &&;

 private:
  int emit(Step step);
  void wait(int start);
  void add(const Tile& term, const Tile& total);
  /// Sends parts of `source`, and receives `inbox[i]` from `peers[i]`.
  void exchange(const Tile& source, const std::vector<Transfer>& sends, std::vector<int> peers,
                std::vector<Tile> inbox, const AxisOrder& order);

  int rank_;
  int origin_ = 0;
  Program program_;
  /// For each buffer that an all-reduce is working on, the step that started it.
  std::map<int, int> busy_;
};

}  // namespace tilewise
