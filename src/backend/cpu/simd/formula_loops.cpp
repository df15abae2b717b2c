#include "backend/cpu/simd/formula_loops.hpp"

#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "backend/cpu/simd/scalar_math.hpp"
#include "backend/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/formula_loops.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using namespace saves;

#include "backend/cpu/simd/math.inc"
#undef TW_INLINE
#define TW_INLINE HWY_INLINE
#include "scalar/operators.inc"

template <class T, class Operator, int Which, int... I>
HWY_INLINE void sweep(const Stream* arguments, T* result, Index count, const T* later,
                      std::integer_sequence<int, I...>) {
  const Tag<T> d;
  const std::array<const T*, sizeof...(I)> data = {static_cast<const T*>(arguments[I].data)...};
  const std::array<Index, sizeof...(I)> masks = {arguments[I].mask...};
  constexpr Index lanes = hn::MaxLanes(d);
  // Two vectors per iteration halve the loop overhead, which dominates a simple formula. Both are
  // computed before either is stored, so that their polynomials can hide each other's latency.
  constexpr Index step = std::min(2 * lanes, max_lanes);
  for (Index i = 0; i < count; i += step) {
    hwy::Prefetch(later + i);
    const Vec<T> first =
        formula<Operator, Which>(Vec<T>(hn::LoadU(d, data[I] + (i & masks[I])))...);
    if constexpr (step > lanes) {
      const Vec<T> second =
          formula<Operator, Which>(Vec<T>(hn::LoadU(d, data[I] + (i & masks[I]) + lanes))...);
      hn::StoreU(second.raw, d, result + i + lanes);
    }
    hn::StoreU(first.raw, d, result + i);
  }
}

template <class T, class Operator, int Which>
TW_INTERLEAVED void loop(const Stream* arguments, void* result, Index count, const void* later) {
  sweep<T, Operator, Which>(arguments, static_cast<T*>(result), count, static_cast<const T*>(later),
                            std::make_integer_sequence<int, arity<Operator>(Which)>());
}

FormulaLoop find_loop(int slot, DType dtype) {
  FormulaLoop found = nullptr;
  for_each_formula(Operators(), [&]<class Operator, int Which>() {
    if constexpr (has_float_formula<Operator>(Which)) {
      if (slot == 0) {
        found = dtype == DType::f32 ? loop<float, Operator, Which> : loop<double, Operator, Which>;
      }
    }
    --slot;
  });
  return found;
}

}  // namespace
}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise::cpu {

HWY_EXPORT(find_loop);

FormulaLoop formula_loop(Formula formula, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_loop)(formula.slot(), dtype);
}

}  // namespace tilewise::cpu
#endif
