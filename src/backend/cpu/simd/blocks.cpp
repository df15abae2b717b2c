#include "backend/cpu/simd/blocks.hpp"

#include <array>
#include <cstring>
#include <tuple>

#include "backend/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/blocks.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// For rows so short that a call of `memcpy` would take longer than the copy.
template <class T> HWY_INLINE void copy_short(const T* source, T* target, Index count) {
  const hn::ScalableTag<T> d;
  const Index last = count - Index{hn::MaxLanes(d)};
  if (last < 0 || count > 128) {
    std::memcpy(target, source, count * sizeof(T));
    return;
  }
  for (Index i = 0; i < last; i += hn::MaxLanes(d))
    hn::StoreU(hn::LoadU(d, source + i), d, target + i);
  hn::StoreU(hn::LoadU(d, source + last), d, target + last);
}

template <class T>
void copy_rows(const T* source, Index from, T* target, Index to, Index rows, Index columns) {
  for (Index row = 0; row < rows; ++row)
    copy_short(source + row * from, target + row * to, columns);
}

template <class T> void gather(const T* source, const Block& block, T* dense) {
  const hn::ScalableTag<T> d;
  const auto [rows, columns, row_stride, column_stride] = block;
  for (Index row = 0; row < rows; ++row, source += row_stride, dense += columns) {
    if (column_stride == 1) {
      copy_short(source, dense, columns);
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

/// Reduces `count` vectors that lie `stride` apart. Four accumulators hide the latency, and keep
/// each partial sum short, which limits rounding error before the total continues in double.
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

/// Reduces the rows of a dense matrix into one row of totals.
template <Reduction R, class T>
HWY_INLINE void merge_rows(const T* dense, Index rows, Index columns, Index stride,
                           double* totals) {
  const hn::ScalableTag<T> d;
  const Index lanes = hn::Lanes(d);
  Index column = 0;
  for (; stride == 1 && column + lanes <= columns; column += lanes) {
    merge_into<R>(d, merge_vectors<R>(d, dense + column, rows, columns), totals + column);
  }
  if (stride == 1 && column < columns && rows > 2 && rows <= 128) {
    const Index rest = columns - column;
    auto even = hn::Set(d, static_cast<T>(identity_of(R)));
    auto odd = even;
    for (Index row = 0; row < rows; ++row) {
      even = merge<R>(even, hn::LoadN(d, dense + row * columns + column, rest));
      std::swap(even, odd);
    }
    std::array<T, hn::MaxLanes(d)> terms;
    hn::StoreU(merge<R>(even, odd), d, terms.data());
    for (Index i = 0; i < rest; ++i)
      totals[column + i] = combine<double>(R, totals[column + i], terms[i]);
    return;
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

/// Offsets that are evenly spaced.
struct Spaced {
  Index count;
  Index stride;

  Index operator[](Index i) const { return i * stride; }
  Index size() const { return count; }
};

/// Fills a vector with 16 bytes from each of several rows, which begin at `i`, evenly spaced.
template <class D, class Offsets>
HWY_INLINE hn::Vec<D> load_blocks(D d, const hn::TFromD<D>* source, const Offsets& rows, Index i) {
  if constexpr (HWY_MAX_LANES_D(D) * sizeof(*source) == 16) {
    return hn::LoadU(d, source + rows[i]);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_blocks(half, source, rows, i + hn::Lanes(half)),
                       load_blocks(half, source, rows, i));
  }
}

/// Transposes one vector's worth of rows by 16 bytes of columns, with only in-lane shuffles.
template <class D, class T, class Offsets>
HWY_INLINE void transpose_strip(D d, const T* source, const Offsets& rows, Index i, T* target,
                                const Offsets& columns, Index j) {
  const auto r0 = load_blocks(d, source + j, rows, i);
  const auto r1 = load_blocks(d, source + j, rows, i + 1);
  if constexpr (sizeof(T) == 8) {
    hn::StoreU(hn::InterleaveLower(d, r0, r1), d, target + columns[j] + i);
    hn::StoreU(hn::InterleaveUpper(d, r0, r1), d, target + columns[j + 1] + i);
  } else {
    const auto r2 = load_blocks(d, source + j, rows, i + 2);
    const auto r3 = load_blocks(d, source + j, rows, i + 3);
    const auto low02 = hn::InterleaveLower(d, r0, r2);
    const auto low13 = hn::InterleaveLower(d, r1, r3);
    const auto high02 = hn::InterleaveUpper(d, r0, r2);
    const auto high13 = hn::InterleaveUpper(d, r1, r3);
    hn::StoreU(hn::InterleaveLower(d, low02, low13), d, target + columns[j] + i);
    hn::StoreU(hn::InterleaveUpper(d, low02, low13), d, target + columns[j + 1] + i);
    hn::StoreU(hn::InterleaveLower(d, high02, high13), d, target + columns[j + 2] + i);
    hn::StoreU(hn::InterleaveUpper(d, high02, high13), d, target + columns[j + 3] + i);
  }
}

/// `target[columns[j] + i] = source[rows[i] + j]`. Reads a few whole rows at a time.
template <class T, class Offsets, std::size_t VectorBytes = HWY_MIN(HWY_MAX_BYTES, 64)>
void transpose_by(const T* source, Offsets rows, T* target, Offsets columns) {
  const hn::CappedTag<T, VectorBytes / sizeof(T)> d;
  const Index height = hn::Lanes(d);
  constexpr Index width = 16 / sizeof(T);
  const Index row_count = rows.size();
  const Index column_count = columns.size();
  if (row_count >= height && column_count >= width) {
    // The last strip along each axis overlaps the one before it, so there is no remainder loop.
    for (Index i = 0; i < row_count; i += height) {
      for (Index j = 0; j < column_count; j += width) {
        transpose_strip(d, source, rows, std::min(i, row_count - height), target, columns,
                        std::min(j, column_count - width));
      }
    }
  } else if (VectorBytes > 16) {
    transpose_by<T, Offsets, HWY_MAX(VectorBytes / 2, 16)>(source, rows, target, columns);
  } else if (row_count < column_count) {
    for (Index i = 0; i < row_count; ++i) {
      for (Index j = 0; j < column_count; ++j) target[columns[j] + i] = source[rows[i] + j];
    }
  } else {
    for (Index j = 0; j < column_count; ++j) {
      for (Index i = 0; i < row_count; ++i) target[columns[j] + i] = source[rows[i] + j];
    }
  }
}

template <class T>
void transpose(const T* source, Index from, T* target, Index to, Index rows, Index columns) {
  transpose_by(source, Spaced{rows, from}, target, Spaced{columns, to});
}

template <class T> constexpr Index line = 64 / sizeof(T);

template <class T> void copy(const T* source, T* target, Index count, Index lead) {
  const hn::CappedTag<T, line<T>> d;
  if (count < line<T>) std::memcpy(target, source, count * sizeof(T));
  for (Index next = 0; count >= line<T> && next < count; next += line<T>) {
    const Index first = std::min(next, count - line<T>);
    hwy::Prefetch(target + lead + first);
    HWY_UNROLL(4)
    for (Index i = 0; i < line<T>; i += hn::MaxLanes(d)) {
      hn::StoreU(hn::LoadU(d, source + first + i), d, target + first + i);
    }
  }
}

template <class T> void stream(const T* source, T* target, Index count) {
  const hn::CappedTag<T, line<T>> d;
  // Non-temporal stores need whole cache lines.
  const auto misalignment =
      static_cast<Index>(reinterpret_cast<std::uintptr_t>(target) % 64 / sizeof(T));
  const Index begin = std::min((line<T> - misalignment) % line<T>, count);
  const Index end = count - (count - begin) % line<T>;
  if (begin > 0) std::memcpy(target, source, begin * sizeof(T));
  HWY_UNROLL(2)
  for (Index i = begin; i < end; i += hn::MaxLanes(d))
    hn::Stream(hn::LoadU(d, source + i), d, target + i);
  if (end < count) std::memcpy(target + end, source + end, (count - end) * sizeof(T));
}

template <class T>
void add_rows(const T* source, Index pitch, Index rows, Index columns, double* totals) {
  const hn::ScalableTag<T> d;
  const Index lanes = hn::Lanes(d);
  constexpr Index together = 6;
  for (; rows > 0; rows -= together, source += together * pitch) {
    const Index count = std::min(rows, together);
    Index column = 0;
    for (; column + lanes <= columns; column += lanes) {
      auto sum = hn::Zero(d);
      for (Index row = 0; row < count; ++row) {
        hwy::Prefetch(source + row * pitch + column + 16 * line<T>);
        sum = hn::Add(sum, hn::LoadU(d, source + row * pitch + column));
      }
      merge_into<Reduction::sum>(d, sum, totals + column);
    }
    for (; column < columns; ++column) {
      for (Index row = 0; row < count; ++row) totals[column] += source[row * pitch + column];
    }
  }
}

template <class T> BlockRoutines<T> routines() {
  return {gather<T>, reduce<T>, transpose<T>, transpose_by<T, std::span<const Index>>,
          copy<T>,   stream<T>, add_rows<T>,  copy_rows<T>};
}

std::tuple<BlockRoutines<float>, BlockRoutines<double>> all_routines() {
  return {routines<float>(), routines<double>()};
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
