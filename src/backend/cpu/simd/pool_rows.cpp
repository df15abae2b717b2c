#include "backend/cpu/simd/pool_rows.hpp"

#include <span>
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

/// The taps of a row's windows, which change only where padding clips a window.
class Taps {
 public:
  Taps(const PoolGeometry& pool, const PoolRow& row, Interval depths, Interval heights,
       PoolTap* room)
      : pool_(pool),
        sample_(row.sample),
        depths_(pool.volume[0].inputs_of(row.depth)),
        heights_(pool.volume[1].inputs_of(row.height)),
        own_depths_(depths),
        own_heights_(heights),
        taps_(room, 0) {}

  /// Moves to the window of `column`, and returns the offsets of its first entry.
  HWY_INLINE PoolTap move_to(Index column) {
    const Interval widths = pool_.volume[2].inputs_of(column);
    if (widths.size() != width_) list(widths.size());
    return {pool_.x.at(sample_, depths_.begin, heights_.begin, widths.begin),
            pool_.dx.at(sample_, depths_.begin, heights_.begin, widths.begin)};
  }

  std::span<const PoolTap> all() const { return taps_; }

  Index divisor() const {
    const auto& [d, h, w] = pool_.volume;
    return pool_.mode == PoolMode::average ? d.window.size * h.window.size * w.window.size
                                           : std::ssize(taps_);
  }

 private:
  void list(Index width) {
    width_ = width;
    PoolTap* next = taps_.data();
    for (Index d = 0; d < depths_.size(); ++d) {
      for (Index h = 0; h < heights_.size(); ++h) {
        const bool is_ours =
            own_depths_.contains(depths_.begin + d) && own_heights_.contains(heights_.begin + h);
        for (Index w = 0; w < width; ++w) {
          *next++ = {pool_.x.at(0, d, h, w), is_ours ? pool_.dx.at(0, d, h, w) : PoolTap::skipped};
        }
      }
    }
    taps_ = {taps_.data(), next};
  }

  /// A copy, which the stores cannot alias.
  PoolGeometry pool_;
  Index sample_;
  Interval depths_;
  Interval heights_;
  Interval own_depths_;
  Interval own_heights_;
  Index width_ = -1;
  std::span<PoolTap> taps_;
};

/// From one to two vectors of channels, as two vectors that may overlap.
template <class D> struct Pair {
  using T = hn::TFromD<D>;
  using V = hn::Vec<D>;

  HWY_INLINE static Pair load(const T* source, Index gap) {
    return {hn::LoadU(D(), source), hn::LoadU(D(), source + gap)};
  }
  HWY_INLINE static Pair all(double value) {
    return {hn::Set(D(), static_cast<T>(value)), hn::Set(D(), static_cast<T>(value))};
  }
  HWY_INLINE void store(T* target, Index gap) const {
    hn::StoreU(low, D(), target);
    hn::StoreU(high, D(), target + gap);
  }
  HWY_INLINE Pair operator+(Pair other) const {
    return {hn::Add(low, other.low), hn::Add(high, other.high)};
  }
  HWY_INLINE Pair operator/(Pair other) const {
    return {hn::Div(low, other.low), hn::Div(high, other.high)};
  }

  V low;
  V high;
};

/// Propagates NaN.
template <class D>
HWY_INLINE Pair<D> greatest_of(std::span<const PoolTap> taps, const hn::TFromD<D>* x, Index gap) {
  auto greatest = Pair<D>::all(identity_of(Reduction::max));
  auto nans = Pair<D>::all(0);
  for (const PoolTap& tap : taps) {
    const auto entry = Pair<D>::load(x + tap.x, gap);
    greatest = {hn::Max(greatest.low, entry.low), hn::Max(greatest.high, entry.high)};
    nans = {hn::Or(nans.low, hn::VecFromMask(D(), hn::IsNaN(entry.low))),
            hn::Or(nans.high, hn::VecFromMask(D(), hn::IsNaN(entry.high)))};
  }
  return {hn::Or(greatest.low, nans.low), hn::Or(greatest.high, nans.high)};
}

/// The first maximum takes all of `share`, which is then zeroed for later ties.
template <class V> HWY_INLINE V take_if_equal(V entry, V greatest, V& share) {
  const auto wins = hn::Eq(entry, greatest);
  const V taken = hn::IfThenElseZero(wins, share);
  share = hn::IfThenZeroElse(wins, share);
  return taken;
}

template <class T> struct Tensors {
  const T* x;
  const T* dy;
  /// `y`, or `dx`.
  T* result;
};

template <bool IsMax, class D, class T>
HWY_INLINE void pool_channels(const Taps& taps, const Tensors<T>& at, Index gap) {
  if constexpr (IsMax) {
    greatest_of<D>(taps.all(), at.x, gap).store(at.result, gap);
  } else {
    auto total = Pair<D>::all(0);
    for (const PoolTap& tap : taps.all()) total = total + Pair<D>::load(at.x + tap.x, gap);
    (total / Pair<D>::all(taps.divisor())).store(at.result, gap);
  }
}

template <bool IsMax, class D, class T>
HWY_INLINE void hand_back_channels(const Taps& taps, const Tensors<T>& at, Index gap, bool adds) {
  auto share = Pair<D>::load(at.dy, gap);
  auto greatest = share;
  if constexpr (IsMax) {
    greatest = greatest_of<D>(taps.all(), at.x, gap);
  } else {
    share = share / Pair<D>::all(taps.divisor());
  }
  for (const auto [from, to] : taps.all()) {
    auto term = share;
    if constexpr (IsMax) {
      const auto entry = Pair<D>::load(at.x + from, gap);
      term = {take_if_equal(entry.low, greatest.low, share.low),
              take_if_equal(entry.high, greatest.high, share.high)};
    }
    if (to == PoolTap::skipped) continue;
    (adds ? term + Pair<D>::load(at.result + to, gap) : term).store(at.result + to, gap);
  }
}

/// Processes the channels from `first` on with pairs of vectors of type D. A remainder of less than
/// one vector recurses with half-size vectors.
template <bool IsAdjoint, bool IsMax, class D, class T>
void sweep_row(Index first, const PoolGeometry& pool, const PoolRow& row, Taps taps,
               const Tensors<T> tensors) {
  constexpr Index lanes = hn::MaxLanes(D());
  const Index left_over = (pool.channels - first) % (2 * lanes);
  const Index end = pool.channels - (left_over < lanes ? left_over : 0);
  const bool adds = !pool.is_tiling;
  const Index columns = first < end ? pool.volume[2].outputs : 0;
  const Index step = pool.y.spatial[2];
  Index output = pool.y.at(row.sample, row.depth, row.height, 0);
  for (Index column = 0; column < columns; ++column, output += step) {
    const PoolTap corner = taps.move_to(column);
    for (Index c = first; c < end; c += 2 * lanes) {
      const Index gap = std::min(lanes, end - c - lanes);
      const T* x = IsMax || !IsAdjoint ? tensors.x + corner.x + c : nullptr;
      if constexpr (IsAdjoint) {
        hand_back_channels<IsMax, D, T>(
            taps, {x, tensors.dy + output + c, tensors.result + corner.dx + c}, gap, adds);
      } else {
        pool_channels<IsMax, D, T>(taps, {x, nullptr, tensors.result + output + c}, gap);
      }
    }
  }
  if constexpr (lanes > 1) {
    if (end < pool.channels)
      sweep_row<IsAdjoint, IsMax, hn::Half<D>>(end, pool, row, taps, tensors);
  }
}

template <bool IsAdjoint, class T>
void sweep(const PoolGeometry& pool, const PoolRow& row, const Taps& taps,
           const Tensors<T>& tensors) {
  using D = hn::ScalableTag<T>;
  (pool.mode == PoolMode::max ? sweep_row<IsAdjoint, true, D, T>
                              : sweep_row<IsAdjoint, false, D, T>)(0, pool, row, taps, tensors);
}

template <class T>
void forward(const PoolGeometry& pool, const PoolRow& row, PoolTap* taps, const T* x, T* y) {
  sweep<false, T>(pool, row, {pool, row, {}, {}, taps}, {x, nullptr, y});
}

template <class T>
void adjoint(const PoolGeometry& pool, const PoolRow& row, Interval depths, Interval heights,
             PoolTap* taps, const T* x, const T* dy, T* dx) {
  sweep<true, T>(pool, row, {pool, row, depths, heights, taps}, {x, dy, dx});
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
