#include "backend/cpu/simd/panels.hpp"

#include <bit>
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
constexpr Index lanes = hn::MaxLanes(Tag());
constexpr Index width = 2 * lanes;

/// Packs a column-major matrix. Reads one column at a time, and prefetches a later column.
template <Index Side>
void pack_adjacent(const float* source, Index stride, Index count, Index depth, float* panels,
                   Index pitch) {
  // Each panel is followed by a gap, so a copy may overrun to the end of a vector.
  const hn::CappedTag<float, std::bit_ceil(std::size_t{Side})> d;
  constexpr Index copied = round_up(Side, hn::MaxLanes(d));
  const Index lead = ceil_div(1024, std::max<Index>(count, 32)) * stride;
  for (Index k = 0; k < depth; ++k, source += stride, panels += Side) {
    for (Index row = 0; row < count; row += 16) hwy::Prefetch(source + lead + row);
    float* target = panels;
    Index row = 0;
    for (; row + copied <= count; row += Side, target += pitch) {
      HWY_UNROLL(2)
      for (Index i = 0; i < copied; i += hn::MaxLanes(d)) {
        hn::StoreU(hn::LoadU(d, source + row + i), d, target + i);
      }
    }
    for (; row + Side <= count; row += Side, target += pitch) {
      std::memcpy(target, source + row, Side * sizeof(float));
    }
    for (Index i = 0; row < count && i < Side; ++i)
      target[i] = row + i < count ? source[row + i] : 0;
  }
}

void pack(const float* source, MatrixStrides strides, Index count, Index depth, Index side,
          float* panels, Index pitch) {
  if (strides.row == 1 || count == 1) {
    (side == width ? pack_adjacent<width> : pack_adjacent<tile_rows>)(source, strides.column, count,
                                                                      depth, panels, pitch);
    return;
  }
  if (count % side != 0) std::fill_n(panels + count / side * pitch, side * depth, 0.0F);
  const auto transpose = block_routines<float>().transpose;
  for (Index row = 0; row < count; row += side, panels += pitch) {
    transpose(source + row * strides.row, strides.row, panels, side, std::min(side, count - row),
              depth);
  }
}

PanelRoutines target_routines() { return {width, pack}; }

}  // namespace
}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise::cpu {

HWY_EXPORT(target_routines);

PanelRoutines panel_routines() { return HWY_DYNAMIC_DISPATCH(target_routines)(); }

}  // namespace tilewise::cpu
#endif
