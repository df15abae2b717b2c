#include "backend/cpu/simd/narrow.hpp"

#include "backend/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/narrow.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
constexpr Index lanes = hn::MaxLanes(Floats());

Block as_one_row(const Block& block) {
  return block.is_dense() ? Block{1, block.rows * block.columns, 0, 1} : block;
}

template <class Narrow> void widen(const std::byte* source, const Block& block, float* dense) {
  const Floats d;
  const hn::Rebind<Narrow, Floats> narrow;
  const auto [rows, columns, row_stride, column_stride] = as_one_row(block);
  for (Index row = 0; row < rows; ++row, dense += columns) {
    const Narrow* in = reinterpret_cast<const Narrow*>(source) + row * row_stride;
    Index i = 0;
    for (; column_stride == 1 && i + lanes <= columns; i += lanes) {
      hn::StoreU(hn::PromoteTo(d, hn::LoadU(narrow, in + i)), d, dense + i);
    }
    for (; i < columns; ++i) dense[i] = hwy::ConvertScalarTo<float>(in[i * column_stride]);
  }
}

/// Some versions of Highway truncate to bfloat16.
template <class Narrow> auto rounded(hn::Vec<Floats> numbers) {
  const hn::Rebind<Narrow, Floats> narrow;
  if constexpr (std::is_same_v<Narrow, hwy::float16_t>) {
    return hn::DemoteTo(narrow, numbers);
  } else {
    const hn::RebindToUnsigned<Floats> words;
    const auto bits = hn::BitCast(words, numbers);
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
    const auto nearest = hn::ShiftRight<16>(hn::Add(bits, hn::Add(odd, hn::Set(words, 0x7FFF))));
    const auto result =
        hn::IfThenElse(hn::RebindMask(words, hn::IsNaN(numbers)), hn::Set(words, 0x7FFF), nearest);
    return hn::BitCast(narrow, hn::TruncateTo(hn::Rebind<std::uint16_t, Floats>(), result));
  }
}

template <class Narrow> void narrow(const float* dense, const Block& block, std::byte* target) {
  const Floats d;
  const hn::Rebind<Narrow, Floats> halves;
  const auto [rows, columns, row_stride, column_stride] = as_one_row(block);
  for (Index row = 0; row < rows; ++row, dense += columns) {
    Narrow* out = reinterpret_cast<Narrow*>(target) + row * row_stride;
    Index i = 0;
    for (; column_stride == 1 && i + lanes <= columns; i += lanes) {
      hn::StoreU(rounded<Narrow>(hn::LoadU(d, dense + i)), halves, out + i);
    }
    for (; i < columns; i += lanes) {
      const Index count = std::min(lanes, columns - i);
      std::array<Narrow, lanes> rest;
      hn::StoreU(rounded<Narrow>(hn::LoadN(d, dense + i, count)), halves, rest.data());
      for (Index lane = 0; lane < count; ++lane) out[(i + lane) * column_stride] = rest[lane];
    }
  }
}

NarrowRoutines target_narrow_routines(DType dtype) {
  if (dtype == DType::f16) return {widen<hwy::float16_t>, narrow<hwy::float16_t>};
  return {widen<hwy::bfloat16_t>, narrow<hwy::bfloat16_t>};
}

}  // namespace
}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise::cpu {

HWY_EXPORT(target_narrow_routines);

NarrowRoutines narrow_routines(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(target_narrow_routines)(dtype);
}

}  // namespace tilewise::cpu
#endif
