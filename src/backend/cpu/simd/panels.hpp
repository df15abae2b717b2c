#pragma once

#include "backend/cpu/simd/products.hpp"

namespace tilewise::cpu {

/// A panel is a packed strip of a matrix, in which the entries for each k are contiguous.
struct PanelRoutines {
  /// The number of columns in a register tile.
  Index width;
  /// Packs `count` rows of a matrix with `depth` columns into panels of `side` rows, `pitch` apart.
  /// `side` is `tile_rows` or `width`, and the last panel is padded with zeros.
  void (*pack)(const float* source, MatrixStrides strides, Index count, Index depth, Index side,
               float* panels, Index pitch);
};

/// The floats from one panel to the next. The gap avoids cache set conflicts.
constexpr Index panel_pitch(Index side, Index depth) { return round_up(side * depth, 16) + 16; }

/// For the best instruction set that this processor has.
PanelRoutines panel_routines();

}  // namespace tilewise::cpu
