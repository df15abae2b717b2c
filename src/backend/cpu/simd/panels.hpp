#pragma once

#include "backend/cpu/gemm.hpp"

namespace tilewise::cpu {

/// A product is made of tiles that fit in registers: this many rows, by two vectors of columns.
inline constexpr Index tile_rows = 6;

/// Where a tile of a product goes. It may be smaller than a whole one.
struct TileTarget {
  float* data;
  Index stride;
  Index rows;
  Index columns;
  bool accumulate;
};

/// A panel is a strip of a matrix, stored so that the entries for one step of the sum are adjacent.
struct PanelRoutines {
  /// The columns of a tile.
  Index width;
  /// Cuts `count` rows of a matrix with `depth` columns into panels of `side` rows, `pitch` apart.
  /// `side` is `tile_rows` or `width`, and the last panel is filled up with zeros.
  void (*pack)(const float* source, MatrixStrides strides, Index count, Index depth, Index side,
               float* panels, Index pitch);
  /// Multiplies a panel of `tile_rows` by one of `width`.
  void (*multiply)(const float* a, const float* b, Index depth, const TileTarget& target);
  /// The same, where step k of the sum finds its `tile_rows` entries at `a + offsets[k]`.
  void (*multiply_indexed)(const float* a, const Index* offsets, const float* b, Index depth,
                           const TileTarget& target);
};

/// The floats from one panel to the next. The gap staggers the panels over the cache's sets.
constexpr Index panel_pitch(Index side, Index depth) { return round_up(side * depth, 16) + 16; }

/// For the best instruction set that this processor has.
PanelRoutines panel_routines();

}  // namespace tilewise::cpu
