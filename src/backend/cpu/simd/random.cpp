#include "backend/cpu/simd/random.hpp"

#include "backend/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/random.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tilewise::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Words = hn::ScalableTag<std::uint32_t>;
using Floats = hn::ScalableTag<float>;
constexpr Index lanes = hn::MaxLanes(Words());

/// Writes the four numbers of each of a vector of Philox blocks, from number `block` on.
HWY_INLINE void fill_blocks(std::uint64_t key, Index step, Index block, float* out) {
  const Words d;
  const auto word = [&](std::uint64_t bits)
                        HWY_ATTR { return hn::Set(d, static_cast<std::uint32_t>(bits)); };
  auto w0 = hn::Add(word(block), hn::Iota(d, 0));
  // A mask is -1 as a vector, so this adds the carry.
  auto w1 = hn::Sub(word(block >> 32), hn::VecFromMask(d, hn::Lt(w0, word(block))));
  auto w2 = word(step);
  auto w3 = word(step >> 32);
  HWY_UNROLL(10)
  for (std::uint64_t round = 0; round < 10; ++round) {
    const auto a = w0;
    const auto b = w2;
    w0 = hn::Xor3(hn::MulHigh(b, word(0xCD9E8D57)), w1, word(key + round * 0x9E3779B9));
    w2 = hn::Xor3(hn::MulHigh(a, word(0xD2511F53)), w3, word((key >> 32) + round * 0xBB67AE85));
    w1 = hn::Mul(b, word(0xCD9E8D57));
    w3 = hn::Mul(a, word(0xD2511F53));
  }
  const auto uniform = [](hn::Vec<Words> bits) HWY_ATTR {
    const auto whole = hn::BitCast(hn::RebindToSigned<Words>(), hn::ShiftRight<9>(bits));
    return hn::MulAdd(hn::ConvertTo(Floats(), whole), hn::Set(Floats(), 0x1p-23F),
                      hn::Set(Floats(), 0x1p-24F));
  };
  hn::StoreInterleaved4(uniform(w0), uniform(w1), uniform(w2), uniform(w3), Floats(), out);
}

void fill_numbers(std::uint64_t key, Index step, Interval indices, float* out) {
  for (Index first = indices.begin / 4 * 4; first < indices.end; first += 4 * lanes) {
    const Index begin = std::max(first, indices.begin);
    const Index count = std::min(first + 4 * lanes, indices.end) - begin;
    std::array<float, 4 * lanes> staged;
    fill_blocks(key, step, first / 4, count == 4 * lanes ? out : staged.data());
    if (count < 4 * lanes) std::copy_n(staged.data() + (begin - first), count, out);
    out += count;
  }
}

}  // namespace
}  // namespace tilewise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewise::cpu {

HWY_EXPORT(fill_numbers);

void fill_uniform(RandomStream stream, Index step, Interval indices, float* out) {
  HWY_DYNAMIC_DISPATCH(fill_numbers)(stream.key, step, indices, out);
}

}  // namespace tilewise::cpu
#endif
