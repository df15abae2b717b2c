#include "backend/cpu/simd/pool_rows.hpp"

#include <tuple>

#include "backend/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/pool_rows.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// The inputs of one output, without padding.
struct Patch {
  Interval depths;
  Interval heights;
  Interval widths;
};

HWY_INLINE Patch patch_of(const PoolGeometry& pool, const PoolRow& row, Index column) {
  return {pool.volume[0].inputs_of(row.depth), pool.volume[1].inputs_of(row.height),
          pool.volume[2].inputs_of(column)};
}

template <class T> HWY_INLINE T divisor_of(const PoolGeometry& pool, const Patch& patch) {
  const auto& [d, h, w] = pool.volume;
  return static_cast<T>(pool.mode == PoolMode::average
                            ? d.window.size * h.window.size * w.window.size
                            : patch.depths.size() * patch.heights.size() * patch.widths.size());
}

/// Combines a patch for one vector of channels. A NaN wins a maximum.
template <bool IsMax, class D, class T>
HWY_INLINE hn::Vec<D> combine_patch(D tag, const VolumeStrides& strides, const Patch& patch,
                                    const T* x) {
  auto total = hn::Set(tag, static_cast<T>(identity_of(IsMax ? Reduction::max : Reduction::sum)));
  for (Index d = patch.depths.begin; d < patch.depths.end; ++d) {
    for (Index h = patch.heights.begin; h < patch.heights.end; ++h) {
      for (Index w = patch.widths.begin; w < patch.widths.end; ++w) {
        const auto entry = hn::LoadU(tag, x + strides.at(0, d, h, w));
        total = IsMax ? hn::IfThenElse(hn::Or(hn::Gt(entry, total), hn::IsNaN(entry)), entry, total)
                      : hn::Add(total, entry);
      }
    }
  }
  return total;
}

// Each routine takes the channels from `first` on with vectors of type D, and leaves those that do
// not fill one to vectors of half the size.

template <bool IsMax, class D, class T>
void forward_from(Index first, const PoolGeometry& geometry, const PoolRow& row, const T* x, T* y) {
  const PoolGeometry pool = geometry;  // A copy, which the stores cannot alias.
  const D tag;
  const Index lanes = hn::Lanes(tag);
  const Index end = first + (pool.channels - first) / lanes * lanes;
  const T* sample = x + row.sample * pool.x.sample;
  for (Index column = 0; first < end && column < pool.volume[2].outputs; ++column) {
    const Patch patch = patch_of(pool, row, column);
    T* out = y + pool.y.at(row.sample, row.depth, row.height, column);
    for (Index c = first; c < end; c += lanes) {
      const auto total = combine_patch<IsMax>(tag, pool.x, patch, sample + c);
      hn::StoreU(IsMax ? total : hn::Div(total, hn::Set(tag, divisor_of<T>(pool, patch))), tag,
                 out + c);
    }
  }
  if constexpr (HWY_MAX_LANES_D(D) > 1) {
    if (end < pool.channels) forward_from<IsMax, hn::Half<D>>(end, pool, row, x, y);
  }
}

template <bool IsMax, class D, class T>
void adjoint_from(Index first, const PoolGeometry& geometry, const PoolRow& row, Interval depths,
                  Interval heights, const T* x, const T* dy, T* dx) {
  const PoolGeometry pool = geometry;
  const D tag;
  const Index lanes = hn::Lanes(tag);
  const Index end = first + (pool.channels - first) / lanes * lanes;
  for (Index column = 0; first < end && column < pool.volume[2].outputs; ++column) {
    const Patch patch = patch_of(pool, row, column);
    const T* gradients = dy + pool.y.at(row.sample, row.depth, row.height, column);
    for (Index c = first; c < end; c += lanes) {
      auto share = hn::LoadU(tag, gradients + c);
      auto greatest = share;
      if constexpr (IsMax) {
        greatest = combine_patch<true>(tag, pool.x, patch, x + row.sample * pool.x.sample + c);
      } else {
        share = hn::Div(share, hn::Set(tag, divisor_of<T>(pool, patch)));
      }
      for (Index d = patch.depths.begin; d < patch.depths.end; ++d) {
        for (Index h = patch.heights.begin; h < patch.heights.end; ++h) {
          const bool is_ours = depths.contains(d) && heights.contains(h);
          for (Index w = patch.widths.begin; w < patch.widths.end; ++w) {
            auto term = share;
            if constexpr (IsMax) {
              // The first winner takes all, and leaves nothing for later ones.
              const auto wins =
                  hn::Eq(hn::LoadU(tag, x + pool.x.at(row.sample, d, h, w) + c), greatest);
              term = hn::IfThenElseZero(wins, share);
              share = hn::IfThenZeroElse(wins, share);
            }
            T* total = dx + pool.dx.at(row.sample, d, h, w) + c;
            if (is_ours) hn::StoreU(hn::Add(hn::LoadU(tag, total), term), tag, total);
          }
        }
      }
    }
  }
  if constexpr (HWY_MAX_LANES_D(D) > 1) {
    if (end < pool.channels) {
      adjoint_from<IsMax, hn::Half<D>>(end, pool, row, depths, heights, x, dy, dx);
    }
  }
}

template <class T> void forward(const PoolGeometry& pool, const PoolRow& row, const T* x, T* y) {
  using D = hn::ScalableTag<T>;
  (pool.mode == PoolMode::max ? forward_from<true, D, T> : forward_from<false, D, T>)(0, pool, row,
                                                                                      x, y);
}

template <class T>
void adjoint(const PoolGeometry& pool, const PoolRow& row, Interval depths, Interval heights,
             const T* x, const T* dy, T* dx) {
  using D = hn::ScalableTag<T>;
  (pool.mode == PoolMode::max
       ? adjoint_from<true, D, T>
       : adjoint_from<false, D, T>)(0, pool, row, depths, heights, x, dy, dx);
}

std::tuple<PoolRoutines<float>, PoolRoutines<double>> all_pool_routines() {
  return {{forward<float>, adjoint<float>}, {forward<double>, adjoint<double>}};
}

}  // namespace
}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise::cpu {

HWY_EXPORT(all_pool_routines);

template <class T> PoolRoutines<T> pool_routines() {
  return std::get<PoolRoutines<T>>(HWY_DYNAMIC_DISPATCH(all_pool_routines)());
}

template PoolRoutines<float> pool_routines();
template PoolRoutines<double> pool_routines();

}  // namespace tilewise::cpu
#endif
