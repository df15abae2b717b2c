#include "backend/cpu/gemm.hpp"

#include <cblas.h>
#include <omp.h>

#include <limits>

#include "backend/cpu/memory.hpp"
#include "backend/cpu/parallel.hpp"
#include "backend/cpu/simd/panels.hpp"
#include "base/error.hpp"

namespace tilewise::cpu {
namespace {

// A few rows of `a` stay in the L1 cache, while a packed block of `b` streams from L2.
constexpr Index block_floats = Index{256} * 256;
constexpr Index max_columns = 256;
/// The depth of a block, in widths of a register tile. Long rows of `a` suit the prefetchers.
constexpr Index max_tiles_deep = 32;
/// A column-major `a` is packed too, up to this many columns and rows at a time.
constexpr Index max_depth = 256;
constexpr Index max_rows = 176 * tile_rows;
/// One whose columns are no further apart than this is read in place.
constexpr Index short_column = 32;
/// Rows of `a` of up to this length are prefetched, so many rows ahead.
constexpr Index short_row = 128;
constexpr Index lead_rows = 4 * tile_rows;

/// The size of the fewest equal blocks that are at most `limit`, in multiples of `unit`.
Index block_size(Index extent, Index limit, Index unit) {
  return round_up(ceil_div(extent, ceil_div(extent, limit)), unit);
}

/// Multiplies rows of `a`, whose tiles lie `a_pitch` apart, by a packed block of `b`. Its last
/// tiles prefetch `later`.
void multiply_block(const Gemm& shape, const float* a, Index a_pitch, const float* b_panels,
                    float* c, PrefetchQueue& later) {
  const ProductRoutines routines = product_routines();
  const Index width = routines.width();
  const Index b_pitch = shape.b.column;
  Product product{.depth = shape.k,
                  .a = shape.a,
                  .b_row = width,
                  .c_row = shape.c.row,
                  .accumulate = shape.accumulate,
                  .steps = {0, b_pitch, width}};
  // Short rows with little work for each outrun the processor's own prefetching.
  const bool is_streamed = shape.a.column == 1 && shape.k <= short_row && shape.m > 8 * lead_rows;
  // One vector of columns needs taller tiles, which the product's routine chooses.
  const bool is_narrow = shape.n <= routines.lanes && a_pitch == tile_rows * shape.a.row;
  const Index height = is_narrow ? lead_rows : tile_rows;
  const Index across = ceil_div(shape.n, width);
  const Index prefetching = later.spread_over(ceil_div(shape.m, height) * across, shape.k);
  for (Index row = 0; row < shape.m; row += height) {
    product.rows = std::min(height, shape.m - row);
    if ((ceil_div(shape.m - row, height) - 1) * across < prefetching) product.later = &later;
    for (Index ahead = row + lead_rows; is_streamed && ahead < row + lead_rows + height; ++ahead) {
      for (Index i = 0; i < shape.k; i += 16) __builtin_prefetch(a + ahead * shape.a.row + i, 0, 2);
    }
    // Whole panels first, then the remainder.
    for (Index column = 0; column < shape.n; column += product.columns * product.repeats) {
      product.columns = std::min(width, shape.n - column);
      product.repeats = (shape.n - column) / product.columns;
      routines.multiply(product, a + row / tile_rows * a_pitch, b_panels + column / width * b_pitch,
                        c + row * shape.c.row + column);
    }
  }
}

/// The entries of a matrix from a corner on.
Runs runs_of(const float* corner, Index rows, Index columns, MatrixStrides strides) {
  return strides.column == 1 ? Runs{corner, rows, columns, strides.row}
                             : Runs{corner, columns, rows, strides.column};
}

void multiply_on_one_thread(const Gemm& shape, const float* a, const float* b, float* c) {
  const PanelRoutines panels = panel_routines();
  constexpr Index b_floats = block_floats + 16 * max_columns;
  // Small pages would map to L2 sets at random, and cause conflict misses.
  static_assert((b_floats + max_rows / tile_rows * panel_pitch(tile_rows, max_depth)) *
                    sizeof(float) <=
                huge_page);
  thread_local const Memory scratch = allocate_on_host(huge_page);
  auto* const b_panels = reinterpret_cast<float*>(scratch.get());
  float* const a_panels = b_panels + b_floats;

  const bool packs = shape.a.column > short_column;
  const Index block_depth =
      block_size(shape.k, shape.a.column != 1 ? max_depth : max_tiles_deep * panels.width, 1);
  const Index fitting = block_floats / block_depth / panels.width * panels.width;
  const Index block_columns = block_size(shape.n, std::min(fitting, max_columns), panels.width);
  // Each part of `c` is finished before the next begins. A part is a range of rows if `a` must be
  // packed, and else a range of columns.
  const Index part_rows = packs ? block_size(shape.m, max_rows, tile_rows) : shape.m;
  const Index part_columns = packs ? shape.n : block_columns;
  const Index across = ceil_div(shape.n, part_columns);
  const Index a_pitch = packs ? panel_pitch(tile_rows, block_depth) : tile_rows * shape.a.row;
  Gemm block = shape;
  if (packs) block.a = {1, tile_rows};
  const Index parts = across * ceil_div(shape.m, part_rows);
  // Packing would wait for main memory with nothing to compute.
  const auto queue_next = [&](Index part, Index step, Index column, PrefetchQueue& later) {
    const Index first = part % across * part_columns;
    column += block_columns;
    const bool has_new_rows = column >= std::min(first + part_columns, shape.n);
    if (has_new_rows) std::tie(column, step) = std::pair(first, step + block_depth);
    if (step >= shape.k) std::tie(column, step) = std::pair(++part % across * part_columns, 0);
    if (part == parts) return;
    const Index depth = std::min(block_depth, shape.k - step);
    const Index row = part / across * part_rows;
    const Index rows = std::min(part_rows, shape.m - row);
    if (has_new_rows && shape.a.column != 1 && rows * depth <= block_floats)
      later.push(runs_of(a + row * shape.a.row + step * shape.a.column, rows, depth, shape.a));
    later.push(runs_of(b + step * shape.b.row + column * shape.b.column, depth,
                       std::min(block_columns, shape.n - column), shape.b));
  };
  for (Index part = 0; part < parts; ++part) {
    const Index row = part / across * part_rows;
    const Index first = part % across * part_columns;
    block.m = std::min(part_rows, shape.m - row);
    for (Index step = 0; step < shape.k; step += block_depth) {
      block.k = std::min(block_depth, shape.k - step);
      block.accumulate = shape.accumulate || step > 0;
      const float* rows = a + row * shape.a.row + step * shape.a.column;
      if (packs) panels.pack(rows, shape.a, block.m, block.k, tile_rows, a_panels, a_pitch);
      for (Index column = first; column < std::min(first + part_columns, shape.n);
           column += block_columns) {
        block.n = std::min(block_columns, shape.n - column);
        block.b = {panels.width, panel_pitch(panels.width, block.k)};
        panels.pack(b + step * shape.b.row + column * shape.b.column, shape.b.transposed(), block.n,
                    block.k, panels.width, b_panels, block.b.column);
        PrefetchQueue later;
        queue_next(part, step, column, later);
        multiply_block(block, packs ? a_panels : rows, a_pitch, b_panels,
                       c + row * shape.c.row + column, later);
      }
    }
  }
}

/// Each thread takes one block of `c`.
struct ThreadGrid {
  ThreadGrid(const Gemm& shape, int available)
      : row_tiles(ceil_div(shape.m, tile_rows)), panels(ceil_div(shape.n, panel_routines().width)) {
    const int threads = threads_for(shape.m * shape.n / 8 * shape.k, available);
    // A block's time is that of its products, and of packing or fetching its two sides.
    const auto time = [&, width = panel_routines().width](int rows) {
      const Index m = ceil_div(row_tiles, rows) * tile_rows;
      const Index n = ceil_div(panels, threads / rows) * width;
      return m * n + 16 * (m + n);
    };
    for (int rows = 2; rows <= threads; ++rows) {
      if (time(rows) < time(down)) down = rows;
    }
    across = static_cast<int>(std::min<Index>(threads / down, panels));
  }

  Index row_tiles;
  Index panels;
  int down = 1;
  int across;
};

void multiply(const Gemm& shape, const float* a, const float* b, float* c) {
  const ThreadGrid grid(shape, omp_in_parallel() != 0 ? 1 : omp_get_max_threads());
  const auto piece = [](Index extent, Index unit, int parts, int part) {
    const Interval units = even_piece(ceil_div(extent, unit), parts, part);
    return Interval{units.begin * unit, std::min(units.end * unit, extent)};
  };
  on_threads(grid.down * grid.across, [&](int thread) {
    const Interval rows = piece(shape.m, tile_rows, grid.down, thread % grid.down);
    const Interval columns =
        piece(shape.n, panel_routines().width, grid.across, thread / grid.down);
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

/// A matrix in BLAS terms: a transpose flag and a leading dimension.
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

double busy_with_gemm(const Gemm& shape, int threads) {
  const ThreadGrid grid(shape, threads);
  return busy_with(grid.row_tiles, grid.down) * busy_with(grid.panels, grid.across);
}

void multiply_by_panels(const Gemm& shape, const float* a, const float* b_panels, float* c,
                        Runs next) {
  PrefetchQueue later;
  later.push(next);
  multiply_block(shape, a, tile_rows * shape.a.row, b_panels, c, later);
}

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
