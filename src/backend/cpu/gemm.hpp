#pragma once

#include "backend/cpu/prefetch.hpp"

namespace tilewise::cpu {

/// The row and column strides. One of them is 1, unless its axis has extent 1.
struct MatrixStrides {
  Index row;
  Index column;

  MatrixStrides transposed() const { return {column, row}; }
};

/// The product of an m x k matrix `a` and a k x n matrix `b`, into `c`.
struct Gemm {
  Index m;
  Index n;
  Index k;
  MatrixStrides a;
  MatrixStrides b;
  MatrixStrides c;
  bool accumulate = false;
};

/// Uses all threads, unless it is called from a parallel region.
template <class T> void gemm(const Gemm& shape, const T* a, const T* b, T* c);

/// As `Kernel::busy_threads`.
double busy_with_gemm(const Gemm& shape, int threads);

/// On one thread, with `b` in panels that lie `shape.b.column` apart. The rows of `c` are
/// contiguous. It prefetches `next` as it goes.
void multiply_by_panels(const Gemm& shape, const float* a, const float* b_panels, float* c,
                        Runs next = {});

}  // namespace tilewise::cpu
