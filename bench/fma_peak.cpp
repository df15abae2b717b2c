#include "fma_peak.hpp"

#include <array>

#include "backend/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "fma_peak.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tilewise::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <int... Chain> double run_chains(std::integer_sequence<int, Chain...>) {
  constexpr int rounds = 500'000;
  const hn::ScalableTag<float> d;
  // The compiler cannot know these, nor skip their sum.
  volatile float half = 0.5F;
  const auto factor = hn::Set(d, half);
  std::array sums = {hn::Set(d, half + Chain)...};
  for (int round = 0; round < rounds; ++round) {
    ((std::get<Chain>(sums) = hn::MulAdd(std::get<Chain>(sums), factor, factor)), ...);
  }
  half = (hn::ReduceSum(d, std::get<Chain>(sums)) + ...);
  return 2.0 * rounds * sizeof...(Chain) * static_cast<double>(hn::Lanes(d));
}

double run_twelve_chains() { return run_chains(std::make_integer_sequence<int, 12>()); }

}  // namespace
}  // namespace tilewise::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise {

HWY_EXPORT(run_twelve_chains);

double run_multiply_adds() { return HWY_DYNAMIC_DISPATCH(run_twelve_chains)(); }

}  // namespace tilewise
#endif
