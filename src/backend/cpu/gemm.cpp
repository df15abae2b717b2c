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

// A panel of `b` stays in the first-level cache, a block of `a` in the second, and one of `b` in
// the third.
constexpr Index max_depth = 256;
constexpr Index max_rows = 24 * tile_rows;
constexpr Index max_columns = 1024;

/// The size of the fewest equal blocks that are at most `limit`, in multiples of `unit`.
Index block_size(Index extent, Index limit, Index unit) {
  return round_up(ceil_div(extent, ceil_div(extent, limit)), unit);
}

void multiply_on_one_thread(const Gemm& shape, const float* a, const float* b, float* c) {
  const PanelRoutines routines = panel_routines();
  const Index width = routines.width;
  constexpr Index a_floats = max_rows / tile_rows * panel_pitch(tile_rows, max_depth);
  constexpr Index b_floats = max_columns * (max_depth + 16);
  thread_local const auto scratch = hwy::AllocateAligned<float>(a_floats + b_floats);
  if (!scratch) throw std::bad_alloc();
  float* const a_panels = scratch.get();
  float* const b_panels = a_panels + a_floats;

  const Index block_rows = block_size(shape.m, max_rows, tile_rows);
  const Index block_columns = block_size(shape.n, max_columns, width);
  const Index block_depth = block_size(shape.k, max_depth, 1);
  const Index a_pitch = panel_pitch(tile_rows, block_depth);
  const Index b_pitch = panel_pitch(width, block_depth);
  for (Index column = 0; column < shape.n; column += block_columns) {
    const Index columns = std::min(block_columns, shape.n - column);
    for (Index step = 0; step < shape.k; step += block_depth) {
      const Index depth = std::min(block_depth, shape.k - step);
      routines.pack(b + step * shape.b.row + column * shape.b.column, shape.b.transposed(), columns,
                    depth, width, b_panels, b_pitch);
      for (Index row = 0; row < shape.m; row += block_rows) {
        const Index rows = std::min(block_rows, shape.m - row);
        routines.pack(a + row * shape.a.row + step * shape.a.column, shape.a, rows, depth,
                      tile_rows, a_panels, a_pitch);
        for (Index j = 0; j < columns; j += width) {
          const float* b_panel = b_panels + j / width * b_pitch;
          for (Index i = 0; i < rows; i += tile_rows) {
            routines.multiply(a_panels + i / tile_rows * a_pitch, b_panel, depth,
                              {c + (row + i) * shape.c.row + column + j, shape.c.row,
                               std::min(tile_rows, rows - i), std::min(width, columns - j),
                               shape.accumulate || step > 0});
          }
        }
      }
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
