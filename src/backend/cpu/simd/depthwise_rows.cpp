#include "backend/cpu/simd/depthwise_rows.hpp"

#include <array>

#include "backend/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/depthwise_rows.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

#include "backend/cpu/simd/unrolled.inc"

/// The outputs that are in registers at once, beside a run of taps and one input.
constexpr int tile = 8;

template <class D> using Tile = std::array<hn::Vec<D>, tile>;

/// Adds one run's products to the tile of outputs that starts at `first`, or else to the filter.
template <int Length, class D, class Weight>
HWY_INLINE void apply_run(D d, const DepthwiseRow& row, const DepthwiseRow::Run& run, Index first,
                          const float* input, Weight* filter, Tile<D>& outputs) {
  constexpr bool writes_filter = !std::is_const_v<Weight>;
  constexpr Index lanes = hn::MaxLanes(d);
  constexpr int reach = tile + Length - 1;
  const auto bits_below = [&](Index end) {
    return (1U << std::clamp<Index>(end - first, 0, reach)) - 1;
  };
  const unsigned is_read = bits_below(std::min(run.inside.end, row.outputs + Length - 1)) &
                           ~bits_below(run.inside.begin);
  const Index step = row.input_step;
  const Index tap_step = run.tap_step * lanes;
  const Index start = run.input + first * step;
  for (const auto [offset, tap] : row.sources) {
    Weight* weights = filter + (tap + run.first_tap) * lanes;
    std::array<hn::Vec<D>, Length> taps;
    unrolled<Length>(TW_EACH(K) { taps[K] = hn::LoadU(d, weights + K * tap_step); });
    Index at = offset + start;
    unrolled<reach>(TW_EACH(J) {
      if (HWY_LIKELY((is_read >> J & 1) != 0)) {
        const auto x = hn::LoadU(d, input + at);
        unrolled<Length>(TW_EACH(K) {
          if constexpr (0 <= J - K && J - K < tile) {
            if constexpr (writes_filter)
              taps[K] = hn::MulAdd(x, outputs[J - K], taps[K]);
            else
              outputs[J - K] = hn::MulAdd(x, taps[K], outputs[J - K]);
          }
        });
      }
      at += step;
    });
    if constexpr (writes_filter)
      unrolled<Length>(TW_EACH(K) { hn::StoreU(taps[K], d, weights + K * tap_step); });
  }
}

/// Whichever of the filter and the output is not const is written.
template <class D, class Weight, class Output>
void sweep(const DepthwiseRow& given, const float* input, Weight* filter, Output* output) {
  const DepthwiseRow row = given;
  const D d;
  constexpr Index lanes = hn::MaxLanes(d);
  for (Index first = 0; first < row.outputs; first += tile) {
    const Index count = row.outputs - first;
    for (Index next = 0; next < row.channels; next += lanes) {
      const Index channel = std::min(next, row.channels - lanes);
      Output* own = output + first * row.output_step + channel;
      Tile<D> outputs;
      unrolled<tile>(TW_EACH(T) {
        outputs[T] = std::is_const_v<Output> && T < count ? hn::LoadU(d, own + T * row.output_step)
                                                          : hn::Zero(d);
      });
      for (const DepthwiseRow::Run& run : row.runs) {
        unrolled<longest_tap_run>(TW_EACH(K) {
          if (run.length == K + 1)
            apply_run<K + 1>(d, row, run, first, input + channel, filter + next * row.taps,
                             outputs);
        });
      }
      if constexpr (!std::is_const_v<Output>) {
        unrolled<tile>(TW_EACH(T) {
          if (T < count) hn::StoreU(outputs[T], d, own + T * row.output_step);
        });
      }
    }
  }
}

template <class D> DepthwiseRoutines routines_for(D d) {
  return {hn::MaxLanes(d), sweep<D, const float, float>, sweep<D, float, const float>};
}

DepthwiseRoutines target_routines(Index channels) {
  const hn::ScalableTag<float> full;
  if (channels >= Index{hn::MaxLanes(full)}) return routines_for(full);
  return channels >= 4 ? routines_for(hn::CappedTag<float, 4>())
                       : routines_for(hn::CappedTag<float, 1>());
}

}  // namespace
}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise::cpu {

HWY_EXPORT(target_routines);

DepthwiseRoutines depthwise_routines(Index channels) {
  return HWY_DYNAMIC_DISPATCH(target_routines)(channels);
}

}  // namespace tilewise::cpu
#endif
