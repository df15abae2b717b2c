#pragma once

#include "backend/gpu/recipe.hpp"

namespace tilewise::gpu {

/// The most shared memory that a sweep uses.
inline constexpr Index reduction_bytes = block_threads * sizeof(double);

/// A loop nest that reads tensors, computes, and stores or reduces the results. Nearly every
/// generated kernel is a sweep, and `emit` alone decides how iterations map to threads.
///
/// Expressions are CUDA C++. They may use the loop variables, `T` for the compute type and `I` for
/// the index type. A thread runs a few iterations of the vector loop at once: the loop variable is
/// then the first of those iterations, and `v` is the offset from it.
class Sweep {
 public:
  /// One term, `index * stride`, of an entry's offset in its tensor.
  struct Term {
    std::string index;
    Index stride;
    /// True if `index` advances by 1 with the vector loop.
    bool runs = false;
  };

  struct Place {
    View view;
    std::vector<Term> terms;
  };

  enum class Fold : std::uint8_t {
    /// Each iteration stores its own entry.
    none,
    sum,
    max,
    /// The sum of floats, or of their squares, as `raw_moment` needs it.
    moment1,
    moment2,
    /// Stores the index of the first reduced iteration with the maximum value.
    first_max,
  };

  Sweep(DType arithmetic, const Settings& settings) : dtype_(arithmetic), settings_(settings) {}

  /// Adds an innermost loop, and returns its variable. Add loops in memory order.
  std::string keep(Index extent) { return add_loop(extent, false); }
  std::string reduce(Index extent) { return add_loop(extent, true); }
  /// Makes the last loop the vector loop. The vector length will divide its extent and `granule`.
  /// Indices that advance with the loop must be multiples of the length whenever the loop variable
  /// is, and conditions must be uniform across a vector.
  void vectorize(Index granule = 0);
  /// Declares that an index can reach `magnitude`, for indices that exceed the tensors' sizes.
  void expect_index(Index magnitude) { largest_ = std::max(largest_, std::abs(magnitude)); }

  /// Declares a variable, an index by default, that is uniform across a vector. Returns its name.
  std::string let(const std::string& expression, std::string_view type = "I");
  /// Returns the entry, or `otherwise` where `condition` is false. An empty condition is true.
  std::string read(Place place, std::string condition = "", std::string otherwise = "0");
  /// Returns a scalar double as an `Index`, with all its digits.
  std::string read_counter(const View& view);
  /// Returns number `index + v * step` of a stream. `index` is a multiple of `granule` whenever the
  /// vector loop's variable is.
  std::string uniform(std::uint64_t key, const std::string& counter, const std::string& index,
                      Index step, Index granule);
  /// Declares a per-iteration variable of type `T`. Returns its name.
  std::string compute(const std::string& expression);
  /// A reduced result's place and divisor may use only the kept loops.
  void write(Place place, std::string value, Fold fold = Fold::none, std::string divisor = "");

  /// Returns one or two launches. The second finishes the reductions, and no reduced result is
  /// written before it. `in_stages` forces two launches.
  std::vector<Action> emit(Recipe& recipe, bool in_stages = false) const;
  /// Like `emit`, but appends the launches to the recipe.
  void append_to(Recipe& recipe) const;

 private:
  friend class SweepWriter;

  struct Loop {
    std::string name;
    Index extent;
    bool is_reduced;
  };

  struct Input {
    Place place;
    std::string condition;
    std::string otherwise;
  };

  struct Output {
    Place place;
    std::string value;
    Fold fold;
    std::string divisor;
  };

  std::string add_loop(Index extent, bool is_reduced);
  void note(const View& view);

  DType dtype_;
  Settings settings_;
  std::vector<Loop> loops_;
  /// 1 if there is no vector loop.
  Index granule_ = 1;
  Index least_vector_ = 1;
  Index largest_ = 0;
  std::string lets_;
  std::string computations_;
  int names_ = 0;
  std::vector<Input> inputs_;
  std::vector<Output> outputs_;
};

/// The entry of a view at box-relative coordinates. Axis `running` advances with the vector loop.
Sweep::Place entry_of(const View& view, const std::vector<std::string>& coordinates,
                      int running = -1);

/// Adds a kept loop for each axis of a view, in memory order, and vectorizes the last. Returns the
/// loop variables by axis, and the vectorized axis.
std::pair<std::vector<std::string>, int> walk(Sweep& sweep, const View& view);

}  // namespace tilewise::gpu
