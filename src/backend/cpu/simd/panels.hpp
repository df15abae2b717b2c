#pragma once

#include "backend/cpu/simd/products.hpp"

namespace tilewise::cpu {

/// A panel is a strip of a matrix, stored so that the entries for one step of the sum are adjacent.
struct PanelRoutines {
  /// The columns of a tile.
  Index width;
  /// Cuts `count` rows of a matrix with `depth` columns into panels of `side` rows, `pitch` apart.
  /// `side` is `tile_rows` or `width`, and the last panel is filled up with zeros.
  void (*pack)(const float* source, MatrixStrides strides, Index count, Index depth, Index side,
               float* panels, Index pitch);
};

/// The floats from one panel to the next. The gap staggers the panels over the cache's sets.
constexpr Index panel_pitch(Index side, Index depth) { return round_up(side * depth, 16) + 16; }

/// For the best instruction set that this processor has.
PanelRoutines panel_routines();

}  // namespace tilewise::cpu
