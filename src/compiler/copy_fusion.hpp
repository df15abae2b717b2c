#pragma once

#include "compiler/program.hpp"

namespace tilewise {

/// On a GPU, a copy that only closes a tile's gaps becomes one more result of a fused pass that has
/// just read or written the tile. A convolution needs such a copy of each part of a concatenation.
void fuse_dense_copies(Program& program);

}  // namespace tilewise
