#include "backend/cpu/simd/products.hpp"

#include <algorithm>
#include <utility>

#include "backend/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/products.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::ScalableTag<float>;
using Vector = hn::Vec<Tag>;
constexpr Index lanes = hn::MaxLanes(Tag());
/// With one vector of columns, it takes this many rows to hide the latency of the additions.
constexpr Index narrow_rows = 8;

template <int Vectors> using Row = std::array<Vector, Vectors>;

template <int Vectors> HWY_INLINE Row<Vectors> load_row(const float* source) {
  if constexpr (Vectors == 1) return {hn::LoadU(Tag(), source)};
  if constexpr (Vectors == 2) return {hn::LoadU(Tag(), source), hn::LoadU(Tag(), source + lanes)};
}

template <int Vectors>
HWY_INLINE void add_term(Row<Vectors>& sum, float factor, const Row<Vectors>& terms) {
  const Vector a = hn::Set(Tag(), factor);
  sum[0] = hn::MulAdd(a, terms[0], sum[0]);
  if constexpr (Vectors == 2) sum[1] = hn::MulAdd(a, terms[1], sum[1]);
}

template <int Vectors> HWY_INLINE void store_row(const Row<Vectors>& row, float* target) {
  hn::StoreU(row[0], Tag(), target);
  if constexpr (Vectors == 2) hn::StoreU(row[1], Tag(), target + lanes);
}

/// Tiles of one size, and the strides between them in `a`, `b` and `c`.
struct Series {
  Index count;
  std::array<Index, 3> steps;
  Index columns;
};

/// Masked stores are slow on AMD's processors before AVX-512.
constexpr bool has_quick_masks = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3;

/// Stores a row whose last vector has just `rest` entries.
template <int Vectors>
HWY_INLINE void store_masked(Row<Vectors> row, Index rest, bool accumulate, float* target) {
  float* last = target + (Vectors - 1) * lanes;
  if (accumulate) row.back() = hn::Add(row.back(), hn::LoadN(Tag(), last, rest));
  hn::StoreN(row.back(), Tag(), last, rest);
  if constexpr (Vectors == 2)
    hn::StoreU(accumulate ? hn::Add(row[0], hn::LoadU(Tag(), target)) : row[0], Tag(), target);
}

/// Stores rows of one to two vectors as two overlapping vectors.
template <class D = Tag>
HWY_NOINLINE void store_ragged(const float* sums, Index rows, Index pitch, Index columns,
                               const Product& product, float* c) {
  const D d;
  const Index last = columns - Index{hn::MaxLanes(d)};
  if constexpr (hn::MaxLanes(d) > 1) {
    if (last < 0) return store_ragged<hn::Half<D>>(sums, rows, pitch, columns, product, c);
  }
  const bool accumulate = product.accumulate;
  const Index c_row = product.c_row;
  for (Index row = 0; row < rows; ++row, sums += pitch, c += c_row) {
    auto low = hn::LoadU(d, sums);
    auto high = hn::LoadU(d, sums + last);
    if (accumulate) {
      low = hn::Add(low, hn::LoadU(d, c));
      high = hn::Add(high, hn::LoadU(d, c + last));
    }
    hn::StoreU(low, d, c);
    hn::StoreU(high, d, c + last);
  }
}

template <int Vectors, int... I>
void multiply_tiles(const Product& product, const Series& series, const float* a, const float* b,
                    float* c) {
  constexpr Index rows = sizeof...(I);
  const auto [a_row, a_column] = product.a;
  const Index b_row = product.b_row;
  const Index lead = product.lead * b_row;
  const Index c_row = product.c_row;
  const Index depth = product.depth;
  const auto [a_step, b_step, c_step] = series.steps;
  for (Index left = series.count; left > 0; --left, a += a_step, b += b_step, c += c_step) {
    Row<Vectors> zero;
    zero.fill(hn::Zero(Tag()));
    std::array<Row<Vectors>, rows> sums = {(static_cast<void>(I), zero)...};
    (hwy::Prefetch(c + I * c_row), ...);
    const float* terms = b;
    for (const Index run : product.runs) {
      const float* factors = a + run;
      const auto add_step = [&]() HWY_ATTR __attribute__((always_inline)) {
        const Row<Vectors> row = load_row<Vectors>(terms);
        hwy::Prefetch(terms + lead);
        (add_term<Vectors>(std::get<I>(sums), factors[I * a_row], row), ...);
        factors += a_column;
        terms += b_row;
      };
      if (product.later != nullptr && !product.later->empty()) {
        const Index rate = product.later->rate();
        const float* later = product.later->pop(depth);
        HWY_UNROLL(2)
        for (Index k = depth; k > 0; --k, later += rate) {
          __builtin_prefetch(later, 0, 2);
          add_step();
        }
        continue;
      }
      HWY_UNROLL(4)
      for (Index k = depth; k > 0; --k) add_step();
    }
    if (HWY_UNLIKELY(series.columns < Vectors * lanes)) {
      if constexpr (has_quick_masks) {
        (store_masked<Vectors>(std::get<I>(sums), series.columns % lanes, product.accumulate,
                               c + I * c_row),
         ...);
        continue;
      }
      std::array<float, rows * Vectors * lanes> staged;
      (store_row<Vectors>(std::get<I>(sums), staged.data() + I * lanes * Vectors), ...);
      store_ragged(staged.data(), rows, Vectors * lanes, series.columns, product, c);
      continue;
    }
    if (product.accumulate) {
      (add_term<Vectors>(std::get<I>(sums), 1, load_row<Vectors>(c + I * c_row)), ...);
    }
    (store_row<Vectors>(std::get<I>(sums), c + I * c_row), ...);
  }
}

using Tiles = void (*)(const Product&, const Series&, const float*, const float*, float*);

template <int Vectors, int... I> constexpr Tiles tiles_of(std::integer_sequence<int, I...>) {
  return multiply_tiles<Vectors, I...>;
}

/// Entry i is for tiles of i + 1 rows.
template <int Vectors, int... I> constexpr auto by_rows(std::integer_sequence<int, I...>) {
  return std::array{tiles_of<Vectors>(std::make_integer_sequence<int, I + 1>())...};
}

/// A strip of columns, cut into tiles whose heights differ by at most 1.
template <int Vectors, int MostRows> struct Strip {
  static constexpr auto tiles = by_rows<Vectors>(std::make_integer_sequence<int, MostRows>());

  HWY_INLINE static void multiply(const Product& product, Index columns, const float* a,
                                  const float* b, float* c) {
    const auto [a_step, b_step, c_step] = product.steps;
    if (product.rows <= MostRows) {
      tiles[product.rows - 1](product, {product.repeats, product.steps, columns}, a, b, c);
      return;
    }
    const Index count = ceil_div(product.rows, MostRows);
    const Index height = ceil_div(product.rows, count);
    const Index tall = product.rows - count * (height - 1);
    const auto series = [&](Index some, Index rows) {
      return Series{some, {rows * product.a.row, 0, rows * product.c_row}, columns};
    };
    const Series first = series(tall, height);
    const Series second = series(count - tall, height - 1);
    for (Index i = 0; i < product.repeats; ++i, a += a_step, b += b_step, c += c_step) {
      tiles[height - 1](product, first, a, b, c);
      if (second.count == 0) continue;
      tiles[height - 2](product, second, a + tall * first.steps[0], b, c + tall * first.steps[2]);
    }
  }
};

void multiply(const Product& product, const float* a, const float* b, float* c) {
  for (Index first = 0; first < product.columns; first += 2 * lanes) {
    const Index columns = std::min(2 * lanes, product.columns - first);
    if (columns > lanes) {
      Strip<2, tile_rows>::multiply(product, columns, a, b + first, c + first);
    } else {
      Strip<1, narrow_rows>::multiply(product, columns, a, b + first, c + first);
    }
  }
}

ProductRoutines target_routines() { return {lanes, multiply}; }

}  // namespace
}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise::cpu {

HWY_EXPORT(target_routines);

ProductRoutines product_routines() { return HWY_DYNAMIC_DISPATCH(target_routines)(); }

}  // namespace tilewise::cpu
#endif
