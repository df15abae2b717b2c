#include "backend/cpu/simd/blocks.hpp"

#include <array>
#include <cstring>
#include <tuple>

#include "backend/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/blocks.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class T> void gather(const T* source, const Block& block, T* dense) {
  const hn::ScalableTag<T> d;
  const auto [rows, columns, row_stride, column_stride] = block;
  for (Index row = 0; row < rows; ++row, source += row_stride, dense += columns) {
    if (column_stride == 1) {
      std::memcpy(dense, source, columns * sizeof(T));
    } else if (column_stride == 0) {
      const auto repeated = hn::Set(d, *source);
      for (Index i = 0; i < columns; i += hn::Lanes(d)) hn::StoreU(repeated, d, dense + i);
    } else {
      for (Index i = 0; i < columns; ++i) dense[i] = source[i * column_stride];
    }
  }
}

template <Reduction R, class V> HWY_INLINE V merge(V a, V b) {
  return R == Reduction::sum ? hn::Add(a, b) : hn::Max(a, b);
}

/// Combines `count` vectors that lie `stride` apart. Four chains hide the latency, and keep each
/// short enough to round well before the total continues in double.
template <Reduction R, class D>
HWY_INLINE hn::Vec<D> merge_vectors(D d, const hn::TFromD<D>* data, Index count, Index stride) {
  auto a = hn::Set(d, static_cast<hn::TFromD<D>>(identity_of(R)));
  auto b = a;
  auto c = a;
  auto e = a;
  Index i = 0;
  for (; i + 4 <= count; i += 4) {
    a = merge<R>(a, hn::LoadU(d, data + i * stride));
    b = merge<R>(b, hn::LoadU(d, data + (i + 1) * stride));
    c = merge<R>(c, hn::LoadU(d, data + (i + 2) * stride));
    e = merge<R>(e, hn::LoadU(d, data + (i + 3) * stride));
  }
  for (; i < count; ++i) a = merge<R>(a, hn::LoadU(d, data + i * stride));
  return merge<R>(merge<R>(a, b), merge<R>(c, e));
}

template <Reduction R, class T> HWY_INLINE double merge_run(const T* data, Index count) {
  const hn::ScalableTag<T> d;
  const Index lanes = hn::Lanes(d);
  const auto merged = merge_vectors<R>(d, data, count / lanes, lanes);
  double total = R == Reduction::sum ? hn::ReduceSum(d, merged) : hn::ReduceMax(d, merged);
  for (Index i = count / lanes * lanes; i < count; ++i) total = combine<double>(R, total, data[i]);
  return total;
}

template <Reduction R, class D> HWY_INLINE void merge_into(D d, hn::Vec<D> terms, double* totals) {
  const hn::ScalableTag<double> wide;
  if constexpr (sizeof(hn::TFromD<D>) == 8) {
    hn::StoreU(merge<R>(hn::LoadU(d, totals), terms), d, totals);
  } else {
    merge_into<R>(wide, hn::PromoteLowerTo(wide, terms), totals);
    merge_into<R>(wide, hn::PromoteUpperTo(wide, terms), totals + hn::Lanes(wide));
  }
}

/// Combines the rows of a dense matrix into one row of totals.
template <Reduction R, class T>
HWY_INLINE void merge_rows(const T* dense, Index rows, Index columns, Index stride,
                           double* totals) {
  const hn::ScalableTag<T> d;
  const Index lanes = hn::Lanes(d);
  Index column = 0;
  for (; stride == 1 && column + lanes <= columns; column += lanes) {
    merge_into<R>(d, merge_vectors<R>(d, dense + column, rows, columns), totals + column);
  }
  for (; column < columns; ++column) {
    std::array<double, 2> chains = {totals[column * stride], identity_of(R)};
    Index row = 0;
    for (; row + 2 <= rows; row += 2) {
      chains[0] = combine<double>(R, chains[0], dense[row * columns + column]);
      chains[1] = combine<double>(R, chains[1], dense[(row + 1) * columns + column]);
    }
    if (row < rows) chains[0] = combine<double>(R, chains[0], dense[row * columns + column]);
    totals[column * stride] = combine(R, chains[0], chains[1]);
  }
}

template <Reduction R, class T> void reduce_as(const T* dense, const Block& block, double* totals) {
  const auto [rows, columns, row_stride, column_stride] = block;
  if (block.is_one_entry()) {
    *totals = combine(R, *totals, merge_run<R>(dense, rows * columns));
  } else if (row_stride == 0) {
    merge_rows<R>(dense, rows, columns, column_stride, totals);
  } else {
    for (Index row = 0; row < rows; ++row, dense += columns, totals += row_stride) {
      if (column_stride == 0) {
        *totals = combine(R, *totals, merge_run<R>(dense, columns));
      } else {
        merge_rows<R>(dense, 1, columns, column_stride, totals);
      }
    }
  }
}

template <class T>
void reduce(const T* dense, const Block& block, Reduction reduction, double* totals) {
  (reduction == Reduction::sum ? reduce_as<Reduction::sum, T>
                               : reduce_as<Reduction::max, T>)(dense, block, totals);
}

/// 16 bytes from `source` and, in a vector of 32 bytes, 16 more from as many rows further down.
template <class D>
HWY_INLINE hn::Vec<D> load_halves(D d, const hn::TFromD<D>* source, Index stride) {
  if constexpr (HWY_MAX_LANES_D(D) * sizeof(*source) == 16) {
    return hn::LoadU(d, source);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, hn::LoadU(half, source + hn::Lanes(half) * stride),
                       hn::LoadU(half, source));
  }
}

/// Transposes a vector's worth of rows by 16 bytes of columns, with shuffles inside 16 bytes only.
template <class D, class T>
HWY_INLINE void transpose_strip(D d, const T* source, Index from, T* target, Index to) {
  const auto r0 = load_halves(d, source, from);
  const auto r1 = load_halves(d, source + from, from);
  if constexpr (sizeof(T) == 8) {
    hn::StoreU(hn::InterleaveLower(d, r0, r1), d, target);
    hn::StoreU(hn::InterleaveUpper(d, r0, r1), d, target + to);
  } else {
    const auto r2 = load_halves(d, source + 2 * from, from);
    const auto r3 = load_halves(d, source + 3 * from, from);
    const auto low02 = hn::InterleaveLower(d, r0, r2);
    const auto low13 = hn::InterleaveLower(d, r1, r3);
    const auto high02 = hn::InterleaveUpper(d, r0, r2);
    const auto high13 = hn::InterleaveUpper(d, r1, r3);
    hn::StoreU(hn::InterleaveLower(d, low02, low13), d, target);
    hn::StoreU(hn::InterleaveUpper(d, low02, low13), d, target + to);
    hn::StoreU(hn::InterleaveLower(d, high02, high13), d, target + 2 * to);
    hn::StoreU(hn::InterleaveUpper(d, high02, high13), d, target + 3 * to);
  }
}

template <class T, std::size_t VectorBytes = 32>
void transpose(const T* source, Index from, T* target, Index to, Index rows, Index columns) {
  const hn::CappedTag<T, VectorBytes / sizeof(T)> d;
  const Index height = hn::Lanes(d);
  constexpr Index width = 16 / sizeof(T);
  if (rows >= height && columns >= width) {
    // The last strip of each kind overlaps the one before it, so there is no ragged edge.
    for (Index next_j = 0; next_j < columns; next_j += width) {
      const Index j = std::min(next_j, columns - width);
      for (Index next_i = 0; next_i < rows; next_i += height) {
        const Index i = std::min(next_i, rows - height);
        transpose_strip(d, source + i * from + j, from, target + j * to + i, to);
      }
    }
  } else if (VectorBytes > 16) {
    transpose<T, 16>(source, from, target, to, rows, columns);
  } else if (rows < columns) {
    for (Index i = 0; i < rows; ++i) {
      for (Index j = 0; j < columns; ++j) target[j * to + i] = source[i * from + j];
    }
  } else {
    for (Index j = 0; j < columns; ++j) {
      for (Index i = 0; i < rows; ++i) target[j * to + i] = source[i * from + j];
    }
  }
}

std::tuple<BlockRoutines<float>, BlockRoutines<double>> all_routines() {
  return {{gather<float>, reduce<float>, transpose<float>},
          {gather<double>, reduce<double>, transpose<double>}};
}

}  // namespace
}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise::cpu {

HWY_EXPORT(all_routines);

template <class T> BlockRoutines<T> block_routines() {
  return std::get<BlockRoutines<T>>(HWY_DYNAMIC_DISPATCH(all_routines)());
}

template BlockRoutines<float> block_routines();
template BlockRoutines<double> block_routines();

}  // namespace tilewise::cpu
#endif
