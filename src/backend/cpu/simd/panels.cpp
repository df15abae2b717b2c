#include "backend/cpu/simd/panels.hpp"

#include <array>
#include <cstring>

#include "backend/cpu/simd/blocks.hpp"
#include "backend/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/panels.cpp"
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
constexpr Index width = 2 * lanes;

/// For a matrix whose rows are adjacent. It reads a few columns at a time from end to end.
template <Index Side>
void pack_adjacent(const float* source, Index stride, Index count, Index depth, float* panels,
                   Index pitch) {
  constexpr Index together = 8;
  for (Index first = 0; first < depth; first += together) {
    for (Index row = 0; row < count; row += Side) {
      float* panel = panels + row / Side * pitch;
      for (Index k = first; k < std::min(first + together, depth); ++k) {
        if (row + Side <= count) {
          std::memcpy(panel + k * Side, source + k * stride + row, Side * sizeof(float));
        } else {
          std::copy_n(source + k * stride + row, count - row, panel + k * Side);
        }
      }
    }
  }
}

void pack(const float* source, MatrixStrides strides, Index count, Index depth, Index side,
          float* panels, Index pitch) {
  if (count % side != 0) std::fill_n(panels + count / side * pitch, side * depth, 0.0F);
  if (strides.row == 1 || count == 1) {
    (side == width ? pack_adjacent<width> : pack_adjacent<tile_rows>)(source, strides.column, count,
                                                                      depth, panels, pitch);
    return;
  }
  const auto transpose = block_routines<float>().transpose;
  for (Index row = 0; row < count; row += side, panels += pitch) {
    transpose(source + row * strides.row, strides.row, panels, side, std::min(side, count - row),
              depth);
  }
}

struct TileRow {
  Vector left;
  Vector right;
};

HWY_INLINE void add_term(TileRow& row, float factor, const TileRow& b) {
  const Vector a = hn::Set(Tag(), factor);
  row = {hn::MulAdd(a, b.left, row.left), hn::MulAdd(a, b.right, row.right)};
}

HWY_INLINE TileRow load_row(const float* source) {
  return {hn::LoadU(Tag(), source), hn::LoadU(Tag(), source + lanes)};
}

HWY_INLINE void store_row(TileRow row, Index index, const TileTarget& target) {
  if (index >= target.rows) return;
  float* out = target.data + index * target.stride;
  if (HWY_UNLIKELY(target.columns < width)) {
    std::array<float, width> sums;
    hn::StoreU(row.left, Tag(), sums.data());
    hn::StoreU(row.right, Tag(), sums.data() + lanes);
    for (Index i = 0; i < target.columns; ++i)
      out[i] = target.accumulate ? out[i] + sums[i] : sums[i];
    return;
  }
  if (target.accumulate) add_term(row, 1, load_row(out));
  hn::StoreU(row.left, Tag(), out);
  hn::StoreU(row.right, Tag(), out + lanes);
}

template <bool IsIndexed, int... Row>
HWY_INLINE void multiply_tile(const float* a, const Index* offsets, const float* b, Index depth,
                              const TileTarget& target, std::integer_sequence<int, Row...>) {
  const TileRow zero{hn::Zero(Tag()), hn::Zero(Tag())};
  std::array<TileRow, tile_rows> sums = {(static_cast<void>(Row), zero)...};
  for (Index row = 0; row < target.rows; ++row) {
    hwy::Prefetch(target.data + row * target.stride);
    hwy::Prefetch(target.data + row * target.stride + target.columns - 1);
  }
  HWY_UNROLL(4)
  for (Index k = 0; k < depth; ++k) {
    const float* factors = a + (IsIndexed ? offsets[k] : k * tile_rows);
    const TileRow terms = load_row(b + k * width);
    (add_term(std::get<Row>(sums), factors[Row], terms), ...);
  }
  (store_row(std::get<Row>(sums), Row, target), ...);
}

void multiply(const float* a, const float* b, Index depth, const TileTarget& target) {
  multiply_tile<false>(a, nullptr, b, depth, target, std::make_integer_sequence<int, tile_rows>());
}

void multiply_indexed(const float* a, const Index* offsets, const float* b, Index depth,
                      const TileTarget& target) {
  multiply_tile<true>(a, offsets, b, depth, target, std::make_integer_sequence<int, tile_rows>());
}

PanelRoutines target_routines() { return {width, pack, multiply, multiply_indexed}; }

}  // namespace
}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise::cpu {

HWY_EXPORT(target_routines);

PanelRoutines panel_routines() { return HWY_DYNAMIC_DISPATCH(target_routines)(); }

}  // namespace tilewise::cpu
#endif
