#include "backend/cpu/gemm.hpp"

#include <cblas.h>
#include <omp.h>

#include <limits>

#include <hwy/aligned_allocator.h>

#include "backend/cpu/parallel.hpp"
#include "backend/cpu/simd/panels.hpp"
#include "base/error.hpp"

namespace tilewise::cpu {
namespace {

// A few rows of `a` stay in the first-level cache, while a packed block of `b` streams past them
// from the second.
constexpr Index max_depth = 256;
constexpr Index max_columns = 256;
/// An `a` that is stored by columns is packed so many rows at a time, which makes for long reads.
constexpr Index group_rows = 24 * tile_rows;

/// The size of the fewest equal blocks that are at most `limit`, in multiples of `unit`.
Index block_size(Index extent, Index limit, Index unit) {
  return round_up(ceil_div(extent, ceil_div(extent, limit)), unit);
}

/// Multiplies all rows of `a` by a packed block of `b`. Only an `a` by columns needs packing too.
void multiply_block(const Gemm& shape, const float* a, const float* b_panels, float* a_panels,
                    float* c) {
  const PanelRoutines panels = panel_routines();
  const auto multiply = product_routines().multiply;
  const Index width = panels.width;
  const Index a_pitch = panel_pitch(tile_rows, shape.k);
  const Index b_pitch = panel_pitch(width, shape.k);
  const bool packs = shape.a.column != 1;
  Product product{.depth = shape.k,
                  .a = packs ? MatrixStrides{1, tile_rows} : shape.a,
                  .b_row = width,
                  .c_row = shape.c.row,
                  .accumulate = shape.accumulate,
                  .steps = {0, b_pitch, width}};
  for (Index row = 0; row < shape.m; row += tile_rows) {
    const float* rows = a + row * shape.a.row;
    if (packs && row % group_rows == 0) {
      panels.pack(rows, shape.a, std::min(group_rows, shape.m - row), shape.k, tile_rows, a_panels,
                  a_pitch);
    }
    if (packs) rows = a_panels + row % group_rows / tile_rows * a_pitch;
    product.rows = std::min(tile_rows, shape.m - row);
    // Whole panels, and then what is left of one.
    for (Index column = 0; column < shape.n; column += product.columns * product.repeats) {
      product.columns = std::min(width, shape.n - column);
      product.repeats = (shape.n - column) / product.columns;
      multiply(product, rows, b_panels + column / width * b_pitch, c + row * shape.c.row + column);
    }
  }
}

void multiply_on_one_thread(const Gemm& shape, const float* a, const float* b, float* c) {
  const PanelRoutines panels = panel_routines();
  constexpr Index a_floats = group_rows / tile_rows * panel_pitch(tile_rows, max_depth);
  thread_local const auto scratch =
      hwy::AllocateAligned<float>(a_floats + max_columns * (max_depth + 16));
  if (!scratch) throw std::bad_alloc();
  float* const b_panels = scratch.get() + a_floats;

  const Index block_depth = block_size(shape.k, max_depth, 1);
  const Index block_columns = block_size(shape.n, max_columns, panels.width);
  Gemm block = shape;
  for (Index column = 0; column < shape.n; column += block_columns) {
    block.n = std::min(block_columns, shape.n - column);
    for (Index step = 0; step < shape.k; step += block_depth) {
      block.k = std::min(block_depth, shape.k - step);
      block.accumulate = shape.accumulate || step > 0;
      panels.pack(b + step * shape.b.row + column * shape.b.column, shape.b.transposed(), block.n,
                  block.k, panels.width, b_panels, panel_pitch(panels.width, block.k));
      multiply_block(block, a + step * shape.a.column, b_panels, scratch.get(), c + column);
    }
  }
}

/// Each thread takes a block of `c` that is as square as can be, since it packs both its sides.
void multiply(const Gemm& shape, const float* a, const float* b, float* c) {
  const int available = omp_in_parallel() != 0 ? 1 : omp_get_max_threads();
  const int threads = threads_for(shape.m * shape.n / 8 * shape.k, available);
  const auto sides = [&](int down) { return shape.m / down + shape.n / (threads / down); };
  int down = 1;
  for (int other = 2; other <= threads; ++other) {
    if (threads % other == 0 && sides(other) < sides(down)) down = other;
  }
  const auto piece = [](Index extent, Index unit, int parts, int part) {
    const Interval units = even_piece(ceil_div(extent, unit), parts, part);
    return Interval{units.begin * unit, std::min(units.end * unit, extent)};
  };
  on_threads(threads, [&](int thread) {
    const Interval rows = piece(shape.m, tile_rows, down, thread % down);
    const Interval columns = piece(shape.n, panel_routines().width, threads / down, thread / down);
    if (rows.empty() || columns.empty()) return;
    Gemm part = shape;
    part.m = rows.size();
    part.n = columns.size();
    multiply_on_one_thread(part, a + rows.begin * shape.a.row, b + columns.begin * shape.b.column,
                           c + rows.begin * shape.c.row + columns.begin);
  });
}

blasint narrow(Index size) {
  if (size > std::numeric_limits<blasint>::max()) {
    reject("a matrix side of {} is past what BLAS takes in double. Split over more ranks.", size);
  }
  return static_cast<blasint>(size);
}

/// A matrix as BLAS describes it.
struct Stored {
  bool is_transposed;
  Index leading;

  Stored(Index rows, Index columns, MatrixStrides strides)
      : is_transposed(columns > 1 && strides.column != 1),
        leading(is_transposed ? strides.column : (rows > 1 ? strides.row : columns)) {
    ensure(!is_transposed || rows == 1 || strides.row == 1, "a matrix has no unit stride");
  }
  CBLAS_TRANSPOSE flag() const { return is_transposed ? CblasTrans : CblasNoTrans; }
};

void multiply(const Gemm& shape, const double* a, const double* b, double* c) {
  const Stored left(shape.m, shape.k, shape.a);
  const Stored right(shape.k, shape.n, shape.b);
  cblas_dgemm(CblasRowMajor, left.flag(), right.flag(), narrow(shape.m), narrow(shape.n),
              narrow(shape.k), 1, a, narrow(left.leading), b, narrow(right.leading),
              shape.accumulate ? 1 : 0, c, narrow(Stored(shape.m, shape.n, shape.c).leading));
}

}  // namespace

template <class T> void gemm(const Gemm& shape, const T* a, const T* b, T* c) {
  if (Stored(shape.m, shape.n, shape.c).is_transposed) {
    multiply({shape.n, shape.m, shape.k, shape.b.transposed(), shape.a.transposed(),
              shape.c.transposed(), shape.accumulate},
             b, a, c);
  } else {
    multiply(shape, a, b, c);
  }
}

template void gemm(const Gemm&, const float*, const float*, float*);
template void gemm(const Gemm&, const double*, const double*, double*);

}  // namespace tilewise::cpu
