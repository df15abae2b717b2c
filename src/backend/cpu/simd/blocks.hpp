#pragma once

#include "base/reduction.hpp"
#include "base/shape.hpp"

namespace tilewise::cpu {

/// A small matrix somewhere in a tensor. A stride of 0 broadcasts, or reduces.
struct Block {
  Index rows;
  Index columns;
  Index row_stride;
  Index column_stride;

  bool is_dense() const {
    return (columns == 1 || column_stride == 1) && (rows == 1 || row_stride == columns);
  }
  bool is_one_entry() const {
    return (columns == 1 || column_stride == 0) && (rows == 1 || row_stride == 0);
  }
};

/// SIMD routines between a block and a dense row-major matrix of its shape.
template <class T> struct BlockRoutines {
  /// It may write up to one vector past the end of `dense`.
  void (*gather)(const T* source, const Block& block, T* dense);
  /// Combines the entries of `dense` into the block's totals.
  void (*reduce)(const T* dense, const Block& block, Reduction reduction, double* totals);
  /// `target[j * target_stride + i] = source[i * source_stride + j]` for i < rows, j < columns.
  void (*transpose)(const T* source, Index source_stride, T* target, Index target_stride,
                    Index rows, Index columns);
};

/// For the best instruction set that this processor has.
template <class T> BlockRoutines<T> block_routines();

}  // namespace tilewise::cpu
