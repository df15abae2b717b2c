#pragma once

#include <array>
#include <span>
#include "backend/cpu/gemm.hpp"

namespace tilewise::cpu {

/// A product is made of tiles that fit in registers: up to this many rows, by two vectors.
inline constexpr Index tile_rows = 6;

/// A matrix product without packing, so its operands should be in cache. Rows of `b` and `c` are
/// contiguous, and rows of `b` must be readable to the end of their last vector.
struct Product {
  static constexpr Index one_run = 0;

  Index rows;
  Index columns;
  Index depth;
  MatrixStrides a;
  Index b_row;
  Index c_row;
  bool accumulate = false;
  /// The sum takes `depth` steps from each of these offsets into `a`, and reads `b` sequentially.
  std::span<const Index> runs = {&one_run, 1};
  /// A batch of `repeats` products, with these strides through `a`, `b` and `c`.
  Index repeats = 1;
  std::array<Index, 3> steps = {};
  /// The prefetch distance for `b`, in rows. It should be 0 where that would reach far past `b`:
  /// another thread's lines would be taken from it, and an untouched page costs a walk each time.
  Index lead = 24;
  PrefetchQueue* later = nullptr;
};

struct ProductRoutines {
  /// The floats in a vector.
  Index lanes;
  void (*multiply)(const Product& product, const float* a, const float* b, float* c);

  /// The number of columns in a register tile.
  Index width() const { return 2 * lanes; }
};

/// For the best instruction set that this processor has.
ProductRoutines product_routines();

}  // namespace tilewise::cpu
