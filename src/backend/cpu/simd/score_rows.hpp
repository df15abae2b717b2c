#pragma once

#include "ops/attention.hpp"

namespace tilewise::cpu {

/// A matrix whose rows are contiguous. A `pitch` of 0 repeats one row.
struct Rows {
  float* first;
  Index pitch;

  float* operator[](Index row) const { return first + row * pitch; }
  Rows from(Index row, Index column = 0) const { return {(*this)[row] + column, pitch}; }
};

/// A block of attention's scores, a row for each query. Rows have room for whole vectors.
struct ScoreBlock {
  Rows entries;
  Index rows;
  Index columns;
};

/// The state of an online softmax, with an entry or a row for each query.
struct RunningSoftmax {
  float* maxima;
  float* sums;
  /// The sums of the values so far, in rows of whole vectors.
  Rows totals;

  RunningSoftmax from(Index row) const { return {maxima + row, sums + row, totals.from(row)}; }
};

inline constexpr Index most_block_rows = 48;

struct ScoreRoutines {
  void (*modify)(const ScoreBlock& scores, ScoreModifier modifier, Rows tensor);
  /// True if the modifier makes all of a block's scores minus infinity.
  bool (*hides_all)(const ScoreBlock& scores, ScoreModifier modifier, Rows tensor);
  /// Sets row i to minus infinity from column `visible + i`, and past the block's columns.
  void (*hide)(const ScoreBlock& scores, Index visible);
  /// Takes the exponentials relative to the new maxima, to which it also rescales the state.
  void (*exponentiate)(const ScoreBlock& scores, const RunningSoftmax& state);
  /// Turns scores into probabilities, given each query's statistics.
  void (*normalize)(const ScoreBlock& scores, Rows statistics);
  /// Applies dropout, given a uniform number for each entry.
  void (*drop)(const ScoreBlock& block, const AttentionDropout& dropout, Rows numbers);
  /// Turns the probabilities' gradient into the scores'.
  void (*differentiate)(const ScoreBlock& gradient, Rows probabilities, Rows output_products);
  /// Adds a block to a matrix of just its size.
  void (*accumulate)(const ScoreBlock& terms, Rows totals);
};

/// For the best instruction set that this processor has.
ScoreRoutines score_routines();

}  // namespace tilewise::cpu
