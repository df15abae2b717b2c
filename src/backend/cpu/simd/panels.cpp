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
