#pragma once

#include "backend/gpu/recipe.hpp"

namespace tilewise::gpu {

/// The most shared memory that a sweep uses.
inline constexpr Index reduction_bytes = block_threads * sizeof(double);

/// A nest of loops that reads tensors, computes, and stores or reduces the results. Nearly every
/// generated kernel is one, and `emit` alone decides how its threads share the work.
///
/// Pieces of it are CUDA C++. They may use the loops' variables, `T` for the type of numbers and
/// `I` for that of indices. A thread takes a few iterations of the vector loop at once: its
/// variable is then the first of them, and `v` counts from there.
class Sweep {
 public:
  /// One part of an entry's distance from its tensor's first.
  struct Term {
    std::string index;
    Index stride;
    /// It goes up by 1 with the vector loop.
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
    /// Stores the number of the first of the reduced iterations with the greatest value.
    first_max,
  };

  Sweep(DType arithmetic, const Settings& settings) : dtype_(arithmetic), settings_(settings) {}

  /// Adds a loop inside the others, and returns its variable. The order should be that of memory.
  std::string keep(Index extent) { return add_loop(extent, false); }
  std::string reduce(Index extent) { return add_loop(extent, true); }
  /// Makes the last loop the vector loop. Vectors' lengths will divide its extent and `granule`.
  /// Running indices must be multiples of any such length where its variable is, and conditions
  /// must hold for all of a vector or none.
  void vectorize(Index granule = 0);
  /// For indices that can be larger than any tensor here.
  void expect_index(Index magnitude) { largest_ = std::max(largest_, std::abs(magnitude)); }

  /// Names an index, or a number of any type, for all of a vector.
  std::string let(const std::string& expression, std::string_view type = "I");
  /// Returns the entry, which is `otherwise` unless `condition` holds. An empty one always does.
  std::string read(Place place, std::string condition = "", std::string otherwise = "0");
  /// Names a number for each iteration.
  std::string compute(const std::string& expression);
  /// A reduced result's place and divisor may use only the kept loops.
  void write(Place place, std::string value, Fold fold = Fold::none, std::string divisor = "");

  /// The launches. The second, if there is one, finishes the reductions, and no reduced result is
  /// written before it. `in_stages` asks for it even where one launch would do.
  std::vector<Action> emit(Recipe& recipe, bool in_stages = false) const;
  /// The same, appended to the recipe.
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
  Index largest_ = 0;
  std::string lets_;
  std::string computations_;
  int names_ = 0;
  std::vector<Input> inputs_;
  std::vector<Output> outputs_;
};

/// The entry of a view at these coordinates within its box. That of axis `running` runs.
Sweep::Place entry_of(const View& view, const std::vector<std::string>& coordinates,
                      int running = -1);

/// Adds a kept loop for each axis of a view, in the order of its memory, and vectorizes the last.
/// Returns the variables by axis, and the axis that runs.
std::pair<std::vector<std::string>, int> walk(Sweep& sweep, const View& view);

}  // namespace tilewise::gpu
