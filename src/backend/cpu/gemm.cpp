#include "backend/cpu/gemm.hpp"

#include <cblas.h>
#include <omp.h>

#include <limits>

#include <hwy/aligned_allocator.h>
#include <hwy/cache_control.h>

#include "backend/cpu/parallel.hpp"
#include "backend/cpu/simd/panels.hpp"
#include "base/error.hpp"

namespace tilewise::cpu {
namespace {

// A panel of `b` stays in the first-level cache, a block of `a` in the second, and one of `b` in
// the third.
Index knob(const char* name, Index value) {
  const char* text = std::getenv(name);
  return text ? std::atol(text) : value;
}
const Index max_depth = knob("KC", 256);
const Index max_rows = knob("MC", 44) * tile_rows;
constexpr Index max_columns = 1024;
const Index group = knob("GROUP", 2);
const Index inplace = knob("INPLACE", 0);
const Index ahead = knob("AHEAD", 1);

/// The size of the fewest equal blocks that are at most `limit`, in multiples of `unit`.
Index block_size(Index extent, Index limit, Index unit) {
  return round_up(ceil_div(extent, ceil_div(extent, limit)), unit);
}

/// Fetches a part of a matrix into cache, a few lines at a time.
class Fetcher {
 public:
  Fetcher() = default;
  Fetcher(const float* corner, MatrixStrides strides, Index rows, Index columns) : run_(corner) {
    const bool by_rows = strides.column == 1;
    runs_ = by_rows ? rows : columns;
    length_ = by_rows ? columns : rows;
    stride_ = by_rows ? strides.row : strides.column;
  }

  Index lines() const { return runs_ * ceil_div(length_, line); }

  void fetch(Index count) {
    for (; count > 0 && runs_ > 0; --count) {
      hwy::Prefetch(run_ + done_);
      done_ += line;
      if (done_ < length_) continue;
      done_ = 0;
      if (--runs_ > 0) run_ += stride_;
    }
  }

 private:
  static constexpr Index line = 16;

  const float* run_ = nullptr;
  Index runs_ = 0;
  Index length_ = 0;
  Index stride_ = 0;
  Index done_ = 0;
};

void multiply_on_one_thread(const Gemm& shape, const float* a, const float* b, float* c) {
  const PanelRoutines routines = panel_routines();
  const auto multiply = product_routines().multiply;
  const Index width = routines.width;
  const Index a_floats = max_rows / tile_rows * panel_pitch(tile_rows, max_depth);
  const Index b_floats = max_columns * (max_depth + 16);
  thread_local const auto scratch = hwy::AllocateAligned<float>(a_floats + b_floats);
  if (!scratch) throw std::bad_alloc();
  float* const a_panels = scratch.get();
  float* const b_panels = a_panels + a_floats;

  const Index block_rows = block_size(shape.m, max_rows, tile_rows);
  const Index block_columns = block_size(shape.n, max_columns, width);
  const Index block_depth = block_size(shape.k, max_depth, 1);
  const Index a_pitch = panel_pitch(tile_rows, block_depth);
  const Index b_pitch = shape.m > block_rows ? panel_pitch(width, block_depth) : 0;
  for (Index column = 0; column < shape.n; column += block_columns) {
    const Index columns = std::min(block_columns, shape.n - column);
    for (Index step = 0; step < shape.k; step += block_depth) {
      const Index depth = std::min(block_depth, shape.k - step);
      const float* b_block = b + step * shape.b.row + column * shape.b.column;
      for (Index row = 0; row < shape.m; row += block_rows) {
        const Index rows = std::min(block_rows, shape.m - row);
        const float* a_block = a + row * shape.a.row + step * shape.a.column;
        const bool packs = inplace == 0 || shape.a.column != 1 || shape.a.row > inplace;
        if (packs) routines.pack(a_block, shape.a, rows, depth, tile_rows, a_panels, a_pitch);
        const Index a_step = packs ? a_pitch : tile_rows * shape.a.row;
        const Index groups = ceil_div(rows, group * tile_rows);
        Fetcher next_a;
        if (ahead > 1 && row + rows < shape.m)
          next_a = {a_block + rows * shape.a.row, shape.a,
                    std::min(block_rows, shape.m - row - rows), depth};
        const Index a_lines = ceil_div(next_a.lines(), groups * ceil_div(columns, width));
        for (Index j = 0; j < columns; j += width) {
          float* b_panel = b_panels + j / width * b_pitch;
          Fetcher next;
          if (row == 0) {
            routines.pack(b_block + j * shape.b.column, shape.b.transposed(),
                          std::min(width, columns - j), depth, width, b_panel, b_pitch);
            if (ahead && j + width < columns)
              next = {b_block + (j + width) * shape.b.column, shape.b, depth,
                      std::min(width, columns - j - width)};
          }
          const Index lines = ceil_div(next.lines(), groups);
          Product product{.columns = std::min(width, columns - j),
                          .depth = depth,
                          .a = packs ? MatrixStrides{1, tile_rows} : shape.a,
                          .b_row = width,
                          .c_row = shape.c.row,
                          .accumulate = shape.accumulate || step > 0,
                          .steps = {a_step, 0, tile_rows * shape.c.row}};
          for (Index i = 0; i < rows; i += product.rows * product.repeats) {
            product.rows = std::min(tile_rows, rows - i);
            product.repeats = std::clamp<Index>((rows - i) / tile_rows, 1, group);
            next.fetch(lines);
            next_a.fetch(a_lines);
            multiply(product, (packs ? a_panels : a_block) + i / tile_rows * a_step, b_panel,
                     c + (row + i) * shape.c.row + column + j);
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
