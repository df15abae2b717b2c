#pragma once

#include <array>
#include <span>
#include "base/reduction.hpp"
#include "base/shape.hpp"

namespace tilewise::cpu {

/// A small strided matrix within a tensor. A stride of 0 broadcasts, or reduces.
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
  /// May write up to one vector past the end of `dense`.
  void (*gather)(const T* source, const Block& block, T* dense);
  /// Reduces the entries of `dense` into the block's totals.
  void (*reduce)(const T* dense, const Block& block, Reduction reduction, double* totals);
  /// `target[j * target_stride + i] = source[i * source_stride + j]` for i < rows, j < columns.
  void (*transpose)(const T* source, Index source_stride, T* target, Index target_stride,
                    Index rows, Index columns);
  /// `target[columns[j] + i] = source[rows[i] + j]`.
  void (*transpose_listed)(const T* source, std::span<const Index> rows, T* target,
                           std::span<const Index> columns);
  /// Copies, and prefetches the target `lead` entries ahead.
  void (*copy)(const T* source, T* target, Index count, Index lead);
  /// Copies with non-temporal stores, which other threads see after `hwy::FlushStream`.
  void (*stream)(const T* source, T* target, Index count);
  /// Adds the rows of a matrix, which lie `pitch` apart, to one row of totals.
  void (*add_rows)(const T* source, Index pitch, Index rows, Index columns, double* totals);
  /// `target[i * target_stride + j] = source[i * source_stride + j]` for i < rows, j < columns.
  void (*copy_rows)(const T* source, Index source_stride, T* target, Index target_stride,
                    Index rows, Index columns);
};

/// For the best instruction set that this processor has.
template <class T> BlockRoutines<T> block_routines();

}  // namespace tilewise::cpu
